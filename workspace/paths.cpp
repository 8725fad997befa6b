#include "workspace/paths.h"

#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>

#include "lib/base/files.h"
#include "lib/base/text.h"

namespace mayfly::workspace {

std::string_view folder_of(std::string_view path) {
  const auto slash = path.rfind('/');
  return path.substr(0, slash == std::string_view::npos ? 0 : slash);
}

std::string_view name_of(std::string_view path) { return path.substr(path.rfind('/') + 1); }

std::string join_path(std::string_view folder, std::string_view path) {
  std::string joined(folder);
  if (!folder.empty() && !path.empty() && !folder.ends_with('/')) joined += '/';
  return joined.append(path);
}

std::optional<std::string_view> path_under(std::string_view path, std::string_view folder) {
  if (folder.empty()) return path;
  if (!is_within(path, folder)) return std::nullopt;
  path.remove_prefix(folder.size());
  return path.substr(path.starts_with('/') ? 1 : 0);
}

bool is_covered(const std::set<std::string>& paths, std::string_view path) {
  while (!path.empty() && !paths.contains(std::string(path))) path = folder_of(path);
  return !path.empty() || paths.contains("");
}

bool is_covered_or_above(const std::set<std::string>& paths, std::string_view path) {
  const auto next = paths.lower_bound(std::string(path) + "/");
  return (next != paths.end() && path_under(*next, path)) || is_covered(paths, path);
}

std::string resolve_text(std::string_view folder, std::string_view path) {
  std::string resolved(path.starts_with('/') || folder == "/" ? "" : folder);
  for (const auto name : split(path, '/')) {
    if (name == "..") {
      resolved.resize(folder_of(resolved).size());
    } else if (!name.empty() && name != ".") {
      resolved.append("/").append(name);
    }
  }
  return resolved.empty() ? "/" : resolved;
}

std::string resolve_on_host(std::string_view folder, std::string_view path) {
  std::string resolved(path.starts_with('/') ? "/" : folder);
  for (const auto name : split(path, '/')) {
    resolved = resolve_text(resolved, name);
    resolved = real_path(resolved).value_or(resolved);
  }
  return resolved;
}

Result<std::string> read_link(const std::string& path, int folder) {
  std::array<char, PATH_MAX> target;
  const auto size =
      TRY(check(::readlinkat(folder, path.c_str(), target.data(), target.size()), "cannot read {}", path));
  return std::string(target.data(), size);
}

Result<Fd> open_parent(int root, std::string_view path) {
  return open_beneath(root, folder_of(path), O_PATH | O_DIRECTORY);
}

Result<Status> status_beneath(int root, std::string_view path) {
  const Fd entry = TRY(open_beneath(root, path, O_PATH | O_NOFOLLOW));
  return status_of(entry.get(), path);
}

Result<std::string> link_beneath(int root, std::string_view path) {
  return read_link(std::string(name_of(path)), TRY(open_parent(root, path)).get());
}

Result<std::string> read_beneath(int root, std::string_view path, std::size_t limit) {
  const Fd file = TRY(open_beneath(root, path, O_RDONLY | O_NONBLOCK));
  auto content = read_to_end(file.get(), limit);
  if (!content) return in_context(path, content.error());
  return content;
}

Result<std::vector<std::string>> list_beneath(int root, std::string_view path) {
  const Fd folder = TRY(open_beneath(root, path, O_PATH | O_DIRECTORY));
  return list_directory(".", folder.get());
}

bool is_on_network_filesystem(int fd) {
  static constexpr std::array<std::uint32_t, 7> remote = {
      V9FS_MAGIC,       NFS_SUPER_MAGIC,  FUSE_SUPER_MAGIC, CIFS_SUPER_MAGIC,
      SMB2_SUPER_MAGIC, CEPH_SUPER_MAGIC, AFS_FS_MAGIC};
  struct statfs filesystem {};
  return ::fstatfs(fd, &filesystem) != 0 ||
         std::count(remote.begin(), remote.end(), static_cast<std::uint32_t>(filesystem.f_type)) > 0;
}

}  // namespace mayfly::workspace

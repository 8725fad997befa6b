#include "lib/base/files.h"

#include <dirent.h>
#include <linux/openat2.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <memory>

#include "lib/base/random.h"

namespace mayfly {

Result<std::string> read_file(const std::string& path, std::size_t limit) {
  const Fd file = TRY(open_file(path, O_RDONLY));
  auto content = read_to_end(file.get(), limit);
  if (!content) return in_context(path, content.error());
  return content;
}

Result<> write_file(const std::string& path, std::string_view content, mode_t mode) {
  const Fd file = TRY(open_file(path, O_WRONLY | O_CREAT | O_TRUNC, mode));
  if (auto written = write_all(file.get(), content); !written) return in_context(path, written.error());
  return {};
}

Result<std::string> read_file_at(int folder, const std::string& name, std::size_t limit) {
  return read_to_end(TRY(open_at(folder, name, O_RDONLY)).get(), limit);
}

Result<> write_file_at(int folder, const std::string& name, std::string_view content) {
  return write_all(TRY(open_at(folder, name, O_WRONLY | O_CREAT | O_TRUNC)).get(), content);
}

Result<> flush_path(const std::string& path, int directory) {
  const Fd file = TRY(open_at(directory, path, O_RDONLY));
  // Some filesystems cannot flush a folder, and say so with EINVAL.
  const bool is_folder = S_ISDIR(TRY(status_of(file.get(), path)).st_mode);
  if (::fsync(file.get()) == 0 || (is_folder && errno == EINVAL)) return {};
  return fail_errno("cannot flush {}", path);
}

Result<> replace_file(const std::string& path, std::string_view content, mode_t mode) {
  return replace_file(
      path, [&](int file) { return write_all(file, content); }, Flush::yes, mode);
}

Result<> replace_file(const std::string& path, const std::function<Result<>(int file)>& fill, Flush flush,
                      mode_t mode) {
  const std::string draft = fmt::format("{}/.draft-{}", parent_path(path), random_hex(8));
  const auto attempt = [&]() -> Result<> {
    const Fd file =
        TRY(own(::open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode), "cannot create"));
    TRY(fill(file.get()));
    if (flush == Flush::yes) TRY(check(::fdatasync(file.get()), "cannot flush"));
    TRY(check(::rename(draft.c_str(), path.c_str()), "cannot replace"));
    return {};
  };
  auto replaced = attempt();
  if (replaced) return {};
  ::unlink(draft.c_str());
  return in_context(path, replaced.error());
}

bool exists(const std::string& path) { return ::access(path.c_str(), F_OK) == 0; }

Result<> make_directories(const std::string& path, mode_t mode) {
  const auto make = [&] { return ::mkdir(path.c_str(), mode) == 0 || errno == EEXIST; };
  if (make()) return {};
  if (errno == ENOENT && parent_path(path) != path) {
    TRY(make_directories(parent_path(path), mode));
    if (make()) return {};
  }
  return fail_errno("cannot create the folder {}", path);
}

Result<> remove_tree(const std::string& path, int directory) {
  if (::unlinkat(directory, path.c_str(), 0) == 0 || errno == ENOENT) return {};
  if (errno != EISDIR) return fail_errno("cannot remove {}", path);
  if (::unlinkat(directory, path.c_str(), AT_REMOVEDIR) == 0) return {};
  auto folder = open_at(directory, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
  if (!folder && folder.error().errnum == EACCES &&
      ::fchmodat(directory, path.c_str(), 0700, AT_SYMLINK_NOFOLLOW) == 0) {
    folder = open_at(directory, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
  }
  if (!folder) return folder.error().errnum == ENOENT ? Result<>() : Failure(folder.error());
  ::fchmod(folder->get(), 0700);
  const auto names = TRY(list_directory(".", folder->get()));
  for (const auto& name : names) TRY(remove_tree(name, folder->get()));
  if (::unlinkat(directory, path.c_str(), AT_REMOVEDIR) == 0 || errno == ENOENT) return {};
  return fail_errno("cannot remove {}", path);
}

Result<std::vector<std::string>> list_directory(const std::string& path, int directory) {
  Fd folder = TRY(open_at(directory, path, O_RDONLY | O_DIRECTORY));
  const std::unique_ptr<DIR, int (*)(DIR*)> stream(::fdopendir(folder.get()), ::closedir);
  if (!stream) return fail_errno("cannot list {}", path);
  folder.release();
  std::vector<std::string> names;
  for (;;) {
    errno = 0;
    const dirent* entry = ::readdir(stream.get());
    if (entry == nullptr) break;
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  if (errno != 0) return fail_errno("cannot list {}", path);
  std::sort(names.begin(), names.end());
  return names;
}

std::vector<std::string> names_in(const std::string& folder) {
  return list_directory(folder).value_or(std::vector<std::string>());
}

Result<std::string> real_path(const std::string& path) {
  std::array<char, PATH_MAX> resolved{};
  if (::realpath(path.c_str(), resolved.data()) == nullptr) return fail_errno("cannot find {}", path);
  return std::string(resolved.data());
}

Result<std::string> absolute_path(const std::string& path) {
  if (path.starts_with('/')) return path;
  const std::string here = TRY(real_path("."));
  return here == "/" ? here + path : here + "/" + path;
}

std::string parent_path(std::string_view path) {
  while (path.size() > 1 && path.ends_with('/')) path.remove_suffix(1);
  const auto slash = path.rfind('/');
  if (slash == std::string_view::npos) return ".";
  return std::string(path.substr(0, std::max<std::size_t>(slash, 1)));
}

std::string file_name(std::string_view path) {
  while (path.size() > 1 && path.ends_with('/')) path.remove_suffix(1);
  return std::string(path.substr(path.rfind('/') + 1));
}

bool is_within(std::string_view path, std::string_view folder) {
  return path.starts_with(folder) &&
         (folder == "/" || path.size() == folder.size() || path[folder.size()] == '/');
}

Result<> send_whole_file(int from, int to, std::string_view name) {
  constexpr std::size_t most_at_once = 1 << 30;
  for (off_t at = 0;;) {
    const ssize_t count = TEMP_FAILURE_RETRY(::sendfile(to, from, &at, most_at_once));
    if (TRY(check(count, "cannot write{}{}", name.empty() ? "" : " ", name)) == 0) return {};
  }
}

Result<Fd> open_resolving(int root, std::string_view path, int flags, std::uint64_t resolve) {
  const std::string name(path.empty() ? "." : path);
  const open_how how{.flags = static_cast<std::uint64_t>(flags | O_CLOEXEC), .resolve = resolve};
  return own(TEMP_FAILURE_RETRY(::syscall(SYS_openat2, root, name.c_str(), &how, sizeof how)),
             "cannot open {}", name);
}

Result<Fd> open_beneath(int root, std::string_view path, int flags) {
  return open_resolving(root, path, flags, RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
}

}  // namespace mayfly

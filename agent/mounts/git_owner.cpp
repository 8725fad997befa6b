#include "agent/mounts/git_owner.h"

#include <sys/stat.h>
#include <sys/xattr.h>

#include <array>

#include "lib/base/fd.h"
#include "lib/base/text.h"
#include "lib/git/index.h"

namespace mayfly::agent {
namespace {

// The index keeps its size. It keeps its time too, by which git tells which entries it can trust.
Result<> give_index_to(const User& user, int mount, const std::string& path) {
  const Fd file = TRY(open_at(mount, path, O_RDWR | O_NOFOLLOW));
  struct stat status {};
  TRY(check(::fstat(file.get(), &status), "cannot examine {}", path));
  auto index = parse_git_index(TRY(read_to_end(file.get(), max_git_index_bytes)));
  if (!index) return {};
  for (IndexEntry& entry : index->entries)
    std::tie(entry.seen.user, entry.seen.group) = std::tie(user.uid, user.gid);
  TRY(write_all_at(file.get(), format_git_index(*index), 0));
  ::futimens(file.get(), std::array{status.st_atim, status.st_mtim}.data());
  return {};
}

}  // namespace

std::optional<std::vector<std::string>> list_git_indexes(const std::string& disk) {
  std::string list(4096, '\0');
  const ssize_t size = ::getxattr(disk.c_str(), git_indexes_attribute, list.data(), list.size());
  if (size < 0) return std::nullopt;
  list.resize(size);
  std::vector<std::string> paths;
  for (const auto path : split(list, '\0')) {
    if (!path.empty()) paths.emplace_back(path);
  }
  return paths;
}

void give_git_indexes_to(const User& user, int mount, const std::vector<std::string>& indexes) {
  for (const auto& path : indexes) (void)give_index_to(user, mount, path);
}

}  // namespace mayfly::agent

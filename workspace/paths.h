// Paths inside a mount, and opening them without ever leaving it.
#pragma once

#include <sys/stat.h>

#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "lib/base/fd.h"
#include "lib/base/files.h"

namespace mayfly::workspace {

using Status = struct stat;

inline std::uint64_t nanoseconds_of(timespec time) {
  return static_cast<std::uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec;
}

// A relative path has no empty, "." or ".." component, and the mount's root is "".
std::string_view folder_of(std::string_view path);
std::string_view name_of(std::string_view path);
std::string join_path(std::string_view folder, std::string_view path);

// What follows `folder` in `path`, if `path` is that folder or lies under it.
std::optional<std::string_view> path_under(std::string_view path, std::string_view folder);

// Whether the path is at or under one of these.
bool is_covered(const std::set<std::string>& paths, std::string_view path);
// The same, or else a folder on the way to one of them.
bool is_covered_or_above(const std::set<std::string>& paths, std::string_view path);

// The normal absolute path that `path` names from the absolute `folder`, going by the text alone.
std::string resolve_text(std::string_view folder, std::string_view path);

// The same, but with the host's symlinks resolved as far as the path exists.
std::string resolve_on_host(std::string_view folder, std::string_view path);

// Fails if `path` is no symlink. Those that lead to its folder are followed.
Result<std::string> read_link(const std::string& path, int folder = AT_FDCWD);

// These follow no symlink, in any component.
Result<Fd> open_parent(int root, std::string_view path);
Result<Status> status_beneath(int root, std::string_view path);
Result<std::string> link_beneath(int root, std::string_view path);
Result<std::string> read_beneath(int root, std::string_view path, std::size_t limit);
Result<std::vector<std::string>> list_beneath(int root, std::string_view path);

// Whether another machine keeps the files, so that its clock stamps them and locks may not reach it.
bool is_on_network_filesystem(int fd);

}  // namespace mayfly::workspace

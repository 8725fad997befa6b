// Whole files and folders, by path.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "lib/base/fd.h"

namespace mayfly {

Result<std::string> read_file(const std::string& path, std::size_t limit = std::size_t{1} << 20);

// Creates or truncates. Right for /proc and cgroup files, which take one write.
Result<> write_file(const std::string& path, std::string_view content, mode_t mode = 0600);

// The same two for a file in an open folder.
Result<std::string> read_file_at(int folder, const std::string& name, std::size_t limit);
Result<> write_file_at(int folder, const std::string& name, std::string_view content);

// Makes a file's content, or a folder's names, survive a crash.
Result<> flush_path(const std::string& path, int directory = AT_FDCWD);

// Readers, and a crash, see the old content or the new and never a part.
Result<> replace_file(const std::string& path, std::string_view content, mode_t mode = 0600);

// The same for content that `fill` writes. Without a flush, that holds only for readers.
enum class Flush { no, yes };
Result<> replace_file(const std::string& path, const std::function<Result<>(int file)>& fill, Flush flush,
                      mode_t mode = 0600);

bool exists(const std::string& path);
Result<> make_directories(const std::string& path, mode_t mode = 0700);

// Follows no symlink, and copes with read-only folders. A missing path is no error.
Result<> remove_tree(const std::string& path, int directory = AT_FDCWD);

// The names in a folder, sorted, without "." and "..".
Result<std::vector<std::string>> list_directory(const std::string& path, int directory = AT_FDCWD);
// The same, but a folder that cannot be read has none.
std::vector<std::string> names_in(const std::string& folder);

// Absolute, with every symlink resolved. The path must exist.
Result<std::string> real_path(const std::string& path);

// Puts the current folder in front of a relative path. The path need not exist, and its symlinks are kept.
Result<std::string> absolute_path(const std::string& path);

std::string parent_path(std::string_view path);
std::string file_name(std::string_view path);

// Whether `path` is `folder` or lies under it. Both are normal absolute paths.
bool is_within(std::string_view path, std::string_view folder);

// Writes all of `from`, whatever its position, to `to`, within the kernel.
Result<> send_whole_file(int from, int to, std::string_view name = "");

// openat2(), with these RESOLVE_ flags. An empty path is `root` itself.
Result<Fd> open_resolving(int root, std::string_view path, int flags, std::uint64_t resolve);
// Follows no symlink, in any component, and never leaves `root`.
Result<Fd> open_beneath(int root, std::string_view path, int flags);

}  // namespace mayfly

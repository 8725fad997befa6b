// Git's index (gitformat-index(5), versions 2 to 4): as much as hiding a tracked file takes.
// Bytes that are not such an index are left as they are.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <string_view>

namespace mayfly::workspace {

inline constexpr std::size_t max_git_index_bytes = std::size_t{512} << 20;

using PathTest = std::function<bool(std::string_view path)>;

// Git does not look for a file that it is told to assume unchanged, so it does not miss it.
std::set<std::string, std::less<>> assumed_unchanged(std::string_view index);

// Makes that so for exactly the paths that pass the test. Returns whether the bytes changed.
bool assume_unchanged(std::string& index, const PathTest& test);

// A hash of what is staged. It stays the same when `git status` rewrites the index with new file times.
std::string staged_digest(std::string_view index);

}  // namespace mayfly::workspace

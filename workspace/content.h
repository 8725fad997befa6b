// Writing, copying and hashing a file's content. Holes stay holes.
#pragma once

#include <sys/stat.h>

#include "lib/base/fd.h"
#include "workspace/manifest.h"

namespace mayfly::workspace {

bool has_holes(const struct stat& status);

// `to` is empty. It is closed here, since a network filesystem may report a full disk only then.
Result<> copy_file(int from, Fd to);

inline constexpr const char* acl_attribute = "system.posix_acl_access";

// Gives a new file the ACL and the other extended attributes of the one that it replaces, but for those that
// vouch for the old content or give it privileges. It fails only if the ACL would be lost. Set the mode
// afterwards.
Result<> copy_attributes(int from, int to);

// Its SHA-256. Follows no symlink.
Result<std::string> hash_file(int root, std::string_view path);

// Whether the entry at this path, which has this status, is that node but for its time.
bool source_has(int root, std::string_view path, const struct stat& status, const Node& node);

}  // namespace mayfly::workspace

#include "workspace/content.h"

#include <linux/limits.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "lib/base/files.h"
#include "lib/base/sha256.h"
#include "lib/base/sparse.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/git/index.h"
#include "lib/store/blob_folder.h"
#include "workspace/paths.h"

namespace mayfly::workspace {

bool has_holes(const struct stat& status) { return status.st_blocks * 512 < status.st_size; }

Result<> copy_file(int from, Fd to) {
  Status status{};
  TRY(check(::fstat(from, &status), "cannot read"));
  if (has_holes(status)) {
    TRY(copy_with_holes(from, to.get(), status.st_size));
  } else {
    TRY(send_whole_file(from, to.get()));
  }
  TRY(check(::close(to.release()), "cannot write"));
  return {};
}

Result<> copy_attributes(int from, int to) {
  std::string names(XATTR_LIST_MAX, '\0'), value(XATTR_SIZE_MAX, '\0');
  const ssize_t listed = ::flistxattr(from, names.data(), names.size());
  if (listed < 0 && errno != EOPNOTSUPP) return fail_errno("cannot read its attributes");
  names.resize(std::max<ssize_t>(listed, 0));
  // The new file may have inherited an ACL from the folder that it was made in.
  ::fremovexattr(to, acl_attribute);
  auto all = split(names, '\0');
  // An ACL sets the mode too, which may forbid setting the others.
  std::ranges::stable_partition(all, [](std::string_view name) { return !name.starts_with("system."); });
  if (!names.empty()) ::fchmod(to, 0600);
  for (const auto listed_name : all) {
    const std::string name(listed_name);
    if (name.empty() || name == "security.capability" || name == "security.ima" || name == "security.evm")
      continue;
    const ssize_t size = ::fgetxattr(from, name.c_str(), value.data(), value.size());
    const bool is_copied = size >= 0 && ::fsetxattr(to, name.c_str(), value.data(), size, 0) == 0;
    if (!is_copied && (name.starts_with("system.") || errno == ENOSPC))
      return fail_errno("cannot keep its attribute {}", name);
  }
  return {};
}

Result<std::string> hash_file(int root, std::string_view path) {
  return hash_content(TRY(open_beneath(root, path, O_RDONLY | O_NONBLOCK)).get());
}

bool source_has(int root, std::string_view path, const Status& status, const Node& node) {
  if (kind_of(status.st_mode) != node.kind) return false;
  if (node.is_directory()) return true;
  if (node.kind == Kind::symlink) return link_beneath(root, path) == node.target;
  if (!node.staged_digest.empty()) {
    return read_beneath(root, path, max_git_index_bytes).map(staged_digest) == node.staged_digest;
  }
  return safe_mode(node.kind, status.st_mode) == node.mode &&
         static_cast<std::uint64_t>(status.st_size) == node.size && hash_file(root, path) == node.sha256;
}

}  // namespace mayfly::workspace

#include "workspace/content.h"

#include <linux/limits.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/send_file.h"
#include "base/sha256.h"
#include "base/text.h"
#include "base/units.h"
#include "workspace/paths.h"

namespace mayfly::workspace {
namespace {

constexpr std::size_t block_bytes = 4096;

bool is_zero(std::string_view block) {
  static constexpr std::array<char, block_bytes> zeros{};
  return block == std::string_view(zeros.data(), block.size());
}

// Some filesystems, 9p among them, do not say where the holes are, so zeros count as holes too.
Result<> copy_with_holes(int from, int to, off_t size) {
  std::string chunk(256 * KiB, '\0');
  for (off_t at = 0; (at = ::lseek(from, at, SEEK_DATA)) >= 0 || errno != ENXIO;) {
    if (at < 0) return fail_errno("cannot read");
    const std::size_t count = TRY(read_some(from, chunk));
    if (count == 0) break;
    TRY(write_with_holes(to, {chunk.data(), count}, at));
    at += static_cast<off_t>(count);
  }
  TRY(check(::ftruncate(to, size), "cannot write"));
  return {};
}

}  // namespace

bool has_holes(const struct stat& status) { return status.st_blocks * 512 < status.st_size; }

Result<> write_with_holes(int file, std::string_view bytes, std::uint64_t offset) {
  std::size_t start = 0;
  for (std::size_t at = 0; at < bytes.size(); at += block_bytes) {
    if (!is_zero(bytes.substr(at, block_bytes))) continue;
    TRY(write_all_at(file, bytes.substr(start, at - start), offset + start));
    start = std::min(at + block_bytes, bytes.size());
  }
  return write_all_at(file, bytes.substr(start), offset + start);
}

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
  const Fd file = TRY(open_beneath(root, path, O_RDONLY | O_NONBLOCK));
  Sha256 hash;
  std::array<char, 64 * KiB> chunk;
  while (const std::size_t count = TRY(read_some(file.get(), chunk))) hash.update({chunk.data(), count});
  return hash.finish();
}

}  // namespace mayfly::workspace

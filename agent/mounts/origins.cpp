#include "agent/mounts/origins.h"

#include <linux/fiemap.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>
#include <climits>

#include "agent/mounts/change_stream.h"
#include "lib/base/fd.h"
#include "lib/base/units.h"

namespace mayfly::agent {
namespace {

// A redirect is a path from the root, or another name in the same folder.
Origin follow_redirect(int upper, const Origin& above, std::string name) {
  std::array<char, PATH_MAX> redirect;
  const ssize_t size =
      upper < 0 ? 0 : ::fgetxattr(upper, "trusted.overlay.redirect", redirect.data(), redirect.size());
  if (size < 0 && errno != ENODATA) return std::nullopt;
  if (size > 0) name.assign(redirect.data(), size);
  if (name.starts_with('/')) return name.substr(1);
  return above ? Origin(*above + name) : std::nullopt;
}

bool lacks_mark(int upper, const char* mark) {
  return ::fgetxattr(upper, mark, nullptr, 0) < 0 && errno == ENODATA;
}

bool same_bytes(int one, int other, off_t size) {
  std::string ours(64 * KiB, '\0');
  std::string theirs = ours;
  for (off_t at = 0; at < size;) {
    const ssize_t count = ::pread(one, ours.data(), ours.size(), at);
    if (count <= 0 || ::pread(other, theirs.data(), count, at) != count) return false;
    if (ours.compare(0, count, theirs, 0, count) != 0) return false;
    at += count;
  }
  return true;
}

// An overlay passes FIEMAP on to the layer that has the file's data. The scratch disk's ext4 can map a file's
// extended attributes, and EROFS refuses that flag.
bool has_data_in_erofs(int file) {
  fiemap request{.fm_length = FIEMAP_MAX_OFFSET, .fm_flags = FIEMAP_FLAG_XATTR};
  return ::ioctl(file, FS_IOC_FIEMAP, &request) < 0 && errno == EBADR;
}

}  // namespace

Origin folder_origin(int upper, const Origin& above, const std::string& name) {
  const bool made_anew = upper >= 0 && !lacks_mark(upper, "trusted.overlay.opaque");
  const Origin origin = made_anew ? std::nullopt : follow_redirect(upper, above, name);
  return origin ? Origin(*origin + "/") : std::nullopt;
}

bool merges_in_place(int upper) {
  return lacks_mark(upper, "trusted.overlay.opaque") && lacks_mark(upper, "trusted.overlay.redirect");
}

Origin file_origin(int upper_folder, const Origin& above, const std::string& name) {
  if (upper_folder < 0) return follow_redirect(-1, above, name);
  const auto upper = open_at(upper_folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
  if (!upper) return upper.error().errnum == ENOENT ? follow_redirect(-1, above, name) : std::nullopt;
  // With this mark the upper file holds only a new name, mode or time.
  if (::fgetxattr(upper->get(), "trusted.overlay.metacopy", nullptr, 0) < 0) return std::nullopt;
  return follow_redirect(upper->get(), above, name);
}

bool is_plain_copy(int upper, const struct stat& now, int lower, const struct stat& before,
                   const std::string& name) {
  if (!S_ISREG(now.st_mode) || !S_ISREG(before.st_mode) || now.st_size != before.st_size ||
      now.st_mtim.tv_sec != before.st_mtim.tv_sec || now.st_mtim.tv_nsec != before.st_mtim.tv_nsec)
    return false;
  const auto copy = open_at(upper, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
  if (!copy || lacks_mark(copy->get(), "trusted.overlay.origin")) return false;
  const auto original = open_at(lower, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
  return original && same_bytes(copy->get(), original->get(), now.st_size);
}

bool has_lower_content(int file, int lower_root, const std::string& origin) {
  if (origin.size() > max_change_path_bytes) return false;
  const auto lower = open_at(lower_root, origin, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
  struct stat now {};
  struct stat before {};
  if (!lower || ::fstat(file, &now) != 0 || ::fstat(lower->get(), &before) != 0) return false;
  // An empty file may be a mount point, which the host does not count among the disk's files.
  if (!S_ISREG(before.st_mode) || before.st_size != now.st_size || now.st_size == 0) return false;
  // With hard links, a write through another name leaves no overlay mark on this one.
  return before.st_nlink == 1 || has_data_in_erofs(file) || same_bytes(file, lower->get(), now.st_size);
}

}  // namespace mayfly::agent

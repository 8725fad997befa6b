#include "writeback/placer.h"

#include <unistd.h>

#include <array>

#include "workspace/content.h"

namespace mayfly::writeback {

Result<> set_time(int folder, const std::string& name, timespec mtime) {
  const std::array<timespec, 2> times = {timespec{.tv_nsec = UTIME_OMIT}, mtime};
  TRY(check(::utimensat(folder, name.c_str(), times.data(), AT_SYMLINK_NOFOLLOW), "cannot set the time"));
  return {};
}

Result<> Placer::place(const Change& change, const std::string& path) {
  const Fd folder = TRY(open_parent(root_, path));
  const std::string name(name_of(path));
  const Node& node = *change.after;
  if (node.kind == Kind::symlink) {
    TRY(check(::symlinkat(node.target.c_str(), folder.get(), name.c_str()), "cannot create the symlink"));
    // Not every filesystem keeps a symlink's time.
    (void)set_time(folder.get(), name, node.mtime);
    return {};
  }
  TRY(place_content(change, path, folder.get(), name));
  // Some filesystems, such as FAT, refuse to set modes. That is no failure.
  if (::fchmodat(folder.get(), name.c_str(), node.mode, 0) != 0 && errno != EPERM && errno != EOPNOTSUPP) {
    return fail_errno("cannot set the mode");
  }
  return set_time(folder.get(), name, node.mtime);
}

Result<> Placer::place_content(const Change& change, const std::string& path, int folder,
                               const std::string& name) {
  if (way_ == Way::link && ::linkat(staging_, change.content.c_str(), folder, name.c_str(), 0) == 0)
    return {};
  const auto [first, is_first] = copies_.try_emplace(change.content, path);
  if (!is_first) {
    // Copying again would let a guest multiply its data past the disk limit.
    const Fd first_folder = TRY(open_parent(root_, first->second));
    TRY(check(
        ::linkat(first_folder.get(), std::string(name_of(first->second)).c_str(), folder, name.c_str(), 0),
        "cannot create the hard link"));
    return {};
  }
  // An earlier placing by a link may have given it a mode that forbids reading.
  const auto status = status_beneath(staging_, change.content);
  const bool opened = status && (status->st_mode & S_IRUSR) == 0 &&
                      ::fchmodat(staging_, change.content.c_str(), 0600, 0) == 0;
  const Fd from = TRY(open_at(staging_, change.content, O_RDONLY));
  if (opened) ::fchmod(from.get(), status->st_mode & 0777);
  auto copied = copy_file(from.get(), TRY(open_at(folder, name, O_WRONLY | O_CREAT | O_EXCL)));
  if (!copied) ::unlinkat(folder, name.c_str(), 0);
  return copied;
}

}  // namespace mayfly::writeback

#include "agent/mounting.h"

#include <sys/ioctl.h>
#include <sys/mount.h>

#include <thread>

#include "lib/base/files.h"

namespace mayfly::agent {

using namespace std::chrono_literals;

Result<> mount_new(const std::string& type, const std::string& source, const std::string& target,
                   unsigned long flags, const std::string& options) {
  TRY(make_directories(target, 0755));
  TRY(check(::mount(source.c_str(), target.c_str(), type.c_str(), flags, options.c_str()),
            "cannot mount {} on {}", source, target));
  return {};
}

Result<> mount_drive(std::size_t drive, const std::string& type, const std::string& target,
                     unsigned long flags, const std::string& options, std::uint64_t awaited_size) {
  const std::string device = fmt::format("/dev/vd{}", static_cast<char>('a' + drive));
  const Fd disk = TRY(open_file(device, O_RDONLY));
  const Deadline deadline = after(30s);
  for (std::uint64_t size = 0;; std::this_thread::sleep_for(200us)) {
    TRY(check(::ioctl(disk.get(), BLKGETSIZE64, &size), "cannot read the size of {}", device));
    if (awaited_size == 0 ? size != 0 : size == awaited_size)
      return mount_new(type, device, target, flags, options);
    if (Clock::now() > deadline) return fail("{} gets no disk", device);
  }
}

Result<Fd> clone_mount(const std::string& path, unsigned flags) {
  return own(::open_tree(AT_FDCWD, path.c_str(), OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | flags),
             "cannot copy the mount at {}", path);
}

Result<> attach_mount(int mount, const std::string& target) {
  TRY(check(
      ::move_mount(mount, "", AT_FDCWD, target.c_str(), MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_SYMLINKS),
      "cannot mount on {}", target));
  return {};
}

}  // namespace mayfly::agent

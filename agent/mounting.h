// The mount calls that the agent builds with.
#pragma once

#include <string>

#include "lib/base/fd.h"

namespace mayfly::agent {

// Where the image is mounted, in the initramfs.
inline const std::string image_folder = "/image";

// Creates the target folder if need be.
Result<> mount_new(const std::string& type, const std::string& source, const std::string& target,
                   unsigned long flags = 0, const std::string& options = "");

// Waits for the drive to be filled, which the kernel learns of through an interrupt, and mounts it. A drive
// that had a disk before needs `awaited_size`.
Result<> mount_drive(std::size_t drive, const std::string& type, const std::string& target,
                     unsigned long flags, const std::string& options = "", std::uint64_t awaited_size = 0);

// A detached copy of the mount at `path`; with AT_RECURSIVE, of those under it too.
Result<Fd> clone_mount(const std::string& path, unsigned flags = 0);
Result<> attach_mount(int mount, const std::string& target);

}  // namespace mayfly::agent

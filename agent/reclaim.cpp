#include "agent/reclaim.h"

#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "agent/protocol.h"
#include "lib/base/files.h"
#include "lib/base/units.h"

namespace mayfly::agent {
namespace {

// The first trim visits every block group, so a guest that has written less than this is not trimmed.
constexpr std::uint64_t least_written = 8 * MiB;

// ext4 holds a free extent, of up to 128 MiB, while the host discards it. A task must find room meanwhile.
constexpr std::uint64_t least_free = 160 * MiB;

constexpr std::uint64_t least_extent = 64 * KiB;

// The seventh number of Linux's Documentation/block/stat.rst.
std::uint64_t bytes_written(int counters) {
  std::array<char, 256> text{};
  if (::pread(counters, text.data(), text.size() - 1, 0) <= 0) return 0;
  char* next = text.data();
  std::uint64_t sectors = 0;
  for (int field = 0; field < 7; ++field) sectors = std::strtoull(next, &next, 10);
  return sectors * 512;
}

}  // namespace

Result<Reclaimer> Reclaimer::create() {
  const std::string driver = "/sys/bus/virtio/drivers/virtio_balloon";
  Reclaimer self;
  const auto entries = TRY(list_directory(driver));
  for (const auto& name : entries) {
    if (!name.starts_with("virtio")) continue;
    TRY(write_file(driver + "/unbind", name));
    self.balloon_ = name;
  }
  self.bind_ = TRY(open_file(driver + "/bind", O_WRONLY));
  self.disk_counters_ =
      TRY(open_file(fmt::format("/sys/block/vd{}/stat", static_cast<char>('a' + scratch_drive)), O_RDONLY));
  return self;
}

// Once it has its driver, the kernel reports free memory by itself.
void Reclaimer::step(int scratch) {
  if (!balloon_.empty() && write_all(bind_.get(), balloon_)) balloon_.clear();
  trim(scratch);
}

// The `discard` mount option would make every removal wait for the host. A trim passes over the block groups
// in which nothing was freed since the last one.
void Reclaimer::trim(int scratch) const {
  struct statvfs disk {};
  if (bytes_written(disk_counters_.get()) < least_written || ::fstatvfs(scratch, &disk) != 0 ||
      disk.f_bavail * disk.f_frsize < least_free)
    return;
  fstrim_range range{.len = UINT64_MAX, .minlen = least_extent};
  ::ioctl(scratch, FITRIM, &range);
}

}  // namespace mayfly::agent

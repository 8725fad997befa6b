#include "sandbox/mounts/reserve.h"

#include <linux/magic.h>
#include <sys/statfs.h>

#include <algorithm>
#include <atomic>

#include "lib/base/units.h"
#include "sandbox/machine/scratch.h"

namespace mayfly {
namespace {

// Enough for a write-back's intent record, plan and records. Its content can go straight to the source's
// disk.
constexpr std::uint64_t least = 256 * KiB;
constexpr std::uint64_t most_on_disk = 256 * MiB;
constexpr std::uint64_t most_in_memory = 8 * MiB;

std::atomic<std::uint64_t> reserved = 0;

// The reserves must not be what fills the disk. So together they take at most an eighth of its free room,
// and each takes half of what is left of that.
std::uint64_t fair_size(int file, std::uint64_t wanted) {
  struct statfs disk {};
  if (::fstatfs(file, &disk) != 0) return least;
  const std::uint64_t taken = reserved;
  const std::uint64_t budget = (disk.f_bavail * disk.f_bsize + taken) / 8;
  const std::uint64_t share = (budget - std::min(budget, taken)) / 2;
  return std::clamp(std::min(wanted, share), least,
                    disk.f_type == TMPFS_MAGIC ? most_in_memory : most_on_disk);
}

}  // namespace

Result<std::shared_ptr<void>> reserve_room(const Home& home, std::uint64_t wanted) {
  Fd file = TRY(make_nameless_file(home.data));
  std::uint64_t size = fair_size(file.get(), wanted);
  if (::fallocate(file.get(), 0, 0, static_cast<off_t>(size)) != 0) {
    // Some filesystems, such as 9p, can set room aside only by having it written.
    size = least;
    if (const auto written = write_all(file.get(), std::string(size, '\0')); !written)
      return in_context("cannot reserve room for the task's changes in " + home.data, written.error());
  }
  reserved += size;
  return std::shared_ptr<void>(new Fd(std::move(file)), [size](Fd* held) {
    delete held;
    reserved -= size;
  });
}

}  // namespace mayfly

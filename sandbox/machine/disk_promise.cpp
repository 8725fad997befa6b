// A promise is a lock in the file of live ids, one byte long for each MiB, at a random place beyond the ids.

#include "sandbox/machine/disk_promise.h"

#include <sys/statvfs.h>

#include <vector>

#include "lib/base/bytes.h"
#include "lib/base/random.h"
#include "lib/base/units.h"
#include "sandbox/machine/leftovers.h"

namespace mayfly {
namespace {

constexpr off_t first_place = off_t{1} << 61;

struct flock lock_on(off_t begin, off_t end) {
  return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = begin, .l_len = end - begin};
}

}  // namespace

Result<DiskPromise> DiskPromise::make(const Home& home, std::uint64_t size) {
  DiskPromise promise;
  promise.folder_ = home.run;
  promise.size_ = size;
  promise.lock_ = TRY(open_lock_file(home));
  std::uint64_t random = 0;
  random_bytes(sizeof random).copy(writable_bytes_of(random).data(), sizeof random);
  const off_t place = first_place + static_cast<off_t>(random % first_place);
  const struct flock range =
      lock_on(place, place + static_cast<off_t>(std::max(size / MiB, std::uint64_t{1})));
  TRY(check(::fcntl(promise.lock_.get(), F_OFD_SETLK, &range), "cannot take a lock in {}", home.run));
  return promise;
}

Result<std::uint64_t> DiskPromise::total() const {
  std::uint64_t total = size_;
  // The kernel names any one of the others' locks in a range, so the parts on both sides are searched next.
  std::vector<std::pair<off_t, off_t>> unsearched{{first_place, INT64_MAX}};
  while (!unsearched.empty()) {
    const auto [begin, end] = unsearched.back();
    unsearched.pop_back();
    if (begin >= end) continue;
    struct flock found = lock_on(begin, end);
    TRY(check(::fcntl(lock_.get(), F_OFD_GETLK, &found), "cannot read the locks in {}", folder_));
    // A length of zero is a lock to the end of the file, which is no promise.
    if (found.l_type == F_UNLCK || found.l_len == 0) continue;
    total += found.l_len * MiB;
    unsearched.emplace_back(begin, found.l_start);
    unsearched.emplace_back(found.l_start + found.l_len, end);
  }
  return total;
}

Result<std::optional<std::string>> DiskPromise::warning() const {
  struct statvfs filesystem {};
  TRY(check(::fstatvfs(lock_.get(), &filesystem), "cannot tell the free space in {}", folder_));
  const std::uint64_t free = filesystem.f_bavail * filesystem.f_frsize;
  const std::uint64_t promised = TRY(total());
  // A filesystem with no bound, such as ramfs, has no blocks at all.
  if (promised <= free || filesystem.f_blocks == 0) return std::nullopt;
  return fmt::format(
      "warning: {} may write {}, but {} has only {} free; lower --disk, or set MAYFLY_RUN_DIR to a larger "
      "disk",
      promised == size_ ? "this sandbox" : "the running sandboxes", format_size(promised), folder_,
      format_size(free / MiB * MiB));
}

}  // namespace mayfly

// mke2fs runs once for each size. Its few non-zero blocks are cached, and written out for each sandbox.

#include "sandbox/machine/scratch.h"

#include <linux/magic.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <vector>

#include "lib/base/bytes.h"
#include "lib/base/files.h"
#include "lib/base/process.h"
#include "lib/base/random.h"
#include "lib/base/sparse.h"
#include "lib/base/units.h"
#include "lib/base/wire.h"
#include "sandbox/machine/leftovers.h"

namespace mayfly {
namespace {

constexpr std::size_t block_size = 4096;

struct UsedBlocks {
  std::uint64_t offset = 0;
  std::string bytes;
  void fields(auto& visit) { visit(offset, bytes); }
};

Result<Fd> format_in_memory(std::uint64_t size) {
  const auto program = find_program("mke2fs");
  if (!program) return with_hint(fail("cannot find mke2fs"), "install e2fsprogs");
  Fd disk = TRY(make_memory_file("scratch"));
  TRY(check(::ftruncate(disk.get(), static_cast<off_t>(size)), "cannot size the scratch disk"));
  // No journal, backup or reserve: nothing on it has to survive. The features are spelt out so
  // that the host's mke2fs.conf cannot pick one that the guest's kernel lacks.
  const std::string features =
      "none,extent,filetype,dir_index,ext_attr,flex_bg,sparse_super,sparse_super2,"
      "large_file,huge_file,dir_nlink,extra_isize,uninit_bg";
  Process format = TRY(Process::spawn({
      .argv = {*program, "-q", "-F", "-b4096", "-I256", "-i8192", "-m0", "-O", features, "-E",
               "lazy_itable_init=1,nodiscard,num_backup_sb=0,root_owner=0:0", "/proc/self/fd/3"},
      .fds = {-1, -1, STDERR_FILENO, disk.get()},
  }));
  if (const int status = TRY(format.wait()); status != 0) return fail("mke2fs ended with status {}", status);
  return disk;
}

Result<std::vector<UsedBlocks>> used_extents(int disk) {
  std::vector<UsedBlocks> extents;
  std::string block(block_size, '\0');
  const std::uint64_t size = TRY(size_of(disk));
  for (std::uint64_t offset = 0; (offset = next_data(disk, offset, size).start) < size;
       offset += block_size) {
    TRY(read_at(disk, offset, block));
    if (is_zero(block)) continue;
    if (extents.empty() || extents.back().offset + extents.back().bytes.size() != offset)
      extents.push_back({offset});
    extents.back().bytes += block;
  }
  return extents;
}

Result<std::vector<UsedBlocks>> formatted_extents(const Store& store, const std::string& key,
                                                  std::uint64_t size) {
  const Fd entry = TRY(store.find_or_build(key, [&](const std::string& folder) -> Result<> {
    const Fd disk = TRY(format_in_memory(size));
    return write_file(folder + "/extents", wire::encode(TRY(used_extents(disk.get()))));
  }));
  return wire::decode<std::vector<UsedBlocks>>(TRY(read_file_at(entry.get(), "extents", GiB)));
}

// A promise is a lock in the file of live ids, one byte long for each MiB, at a random place beyond the ids.
constexpr off_t first_place = off_t{1} << 61;

struct flock lock_on(off_t begin, off_t end) {
  return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = begin, .l_len = end - begin};
}

// Enough for a write-back's intent record, plan and records. Its content can go straight to the source's
// disk.
constexpr std::uint64_t least_reserve = 256 * KiB;
constexpr std::uint64_t most_reserve_on_disk = 256 * MiB;
constexpr std::uint64_t most_reserve_in_memory = 8 * MiB;

std::atomic<std::uint64_t> reserved = 0;

// The reserves must not be what fills the disk. So together they take at most an eighth of its free room,
// and each takes half of what is left of that.
std::uint64_t fair_size(int file, std::uint64_t wanted) {
  struct statfs disk {};
  if (::fstatfs(file, &disk) != 0) return least_reserve;
  const std::uint64_t taken = reserved;
  const std::uint64_t budget = (disk.f_bavail * disk.f_bsize + taken) / 8;
  const std::uint64_t share = (budget - std::min(budget, taken)) / 2;
  return std::clamp(std::min(wanted, share), least_reserve,
                    disk.f_type == TMPFS_MAGIC ? most_reserve_in_memory : most_reserve_on_disk);
}

// It takes room in the folder until it is closed.
Result<Fd> make_nameless_file(const std::string& folder) {
  if (auto file = open_file(folder, O_RDWR | O_TMPFILE)) return file;
  const std::string path = fmt::format("{}/.scratch-{}", folder, random_hex(6));
  auto file = open_file(path, O_RDWR | O_CREAT | O_EXCL);
  ::unlink(path.c_str());
  return file;
}

}  // namespace

Store scratch_store(const Home& home) { return {home.cache + "/scratch", 256 * MiB}; }

Result<Fd> make_empty_disk(const Home& home, std::uint64_t size) {
  Fd disk = TRY(make_nameless_file(home.run));
  TRY(check(::ftruncate(disk.get(), static_cast<off_t>(size)), "cannot create a scratch disk in {}",
            home.run));
  return disk;
}

Result<Fd> make_scratch_disk(const Home& home, std::uint64_t size) {
  const Store store = scratch_store(home);
  const std::string key = fmt::format("v1-{}", size);
  auto extents = formatted_extents(store, key, size);
  if (!extents) {
    store.drop(key);
    extents = TRY(formatted_extents(store, key, size));
  }
  Fd disk = TRY(make_empty_disk(home, size));
  for (const auto& [offset, bytes] : *extents) {
    if (auto written = write_all_at(disk.get(), bytes, offset); !written) {
      return in_context("the scratch disk in " + home.run, written.error());
    }
  }
  return disk;
}

bool scratch_is_in_memory(const Home& home) {
  struct statfs filesystem {};
  return ::statfs(home.run.c_str(), &filesystem) == 0 && filesystem.f_type == TMPFS_MAGIC;
}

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

Result<std::shared_ptr<void>> reserve_room(const Home& home, std::uint64_t wanted) {
  Fd file = TRY(make_nameless_file(home.data));
  std::uint64_t size = fair_size(file.get(), wanted);
  if (::fallocate(file.get(), 0, 0, static_cast<off_t>(size)) != 0) {
    // Some filesystems, such as 9p, can set room aside only by having it written.
    size = least_reserve;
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

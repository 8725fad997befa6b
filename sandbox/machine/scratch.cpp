// mke2fs runs once for each size. Its few non-zero blocks are cached, and written out for each sandbox.

#include "sandbox/machine/scratch.h"

#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "lib/base/files.h"
#include "lib/base/process.h"
#include "lib/base/random.h"
#include "lib/base/sparse.h"
#include "lib/base/units.h"
#include "lib/base/wire.h"
#include "rootfs/sparse_files.h"

namespace mayfly {
namespace {

constexpr std::size_t block_size = 4096;

struct Extent {
  std::uint64_t offset = 0;
  std::string bytes;
  void fields(auto& visit) { visit(offset, bytes); }
};

Result<Fd> format_in_memory(std::uint64_t size) {
  const auto program = find_program("mke2fs");
  if (!program) return with_hint(fail("cannot find mke2fs"), "install e2fsprogs");
  Fd disk = TRY(own(::memfd_create("scratch", MFD_CLOEXEC), "cannot create a memory file"));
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

Result<std::vector<Extent>> used_extents(int disk) {
  std::vector<Extent> extents;
  std::string block(block_size, '\0');
  const std::uint64_t size = TRY(rootfs::size_of(disk));
  for (std::uint64_t offset = 0; (offset = next_data(disk, offset, size).start) < size;
       offset += block_size) {
    TRY(rootfs::read_at(disk, offset, block));
    if (is_zero(block)) continue;
    if (extents.empty() || extents.back().offset + extents.back().bytes.size() != offset)
      extents.push_back({offset});
    extents.back().bytes += block;
  }
  return extents;
}

Result<std::vector<Extent>> formatted_extents(const Store& store, const std::string& key,
                                              std::uint64_t size) {
  const Fd entry = TRY(store.find_or_build(key, [&](const std::string& folder) -> Result<> {
    const Fd disk = TRY(format_in_memory(size));
    return write_file(folder + "/extents", wire::encode(TRY(used_extents(disk.get()))));
  }));
  const Fd file = TRY(open_at(entry.get(), "extents", O_RDONLY));
  return wire::decode<std::vector<Extent>>(TRY(read_to_end(file.get(), GiB)));
}

}  // namespace

Result<Fd> make_nameless_file(const std::string& folder) {
  if (auto file = open_file(folder, O_RDWR | O_TMPFILE)) return file;
  const std::string path = fmt::format("{}/.scratch-{}", folder, random_hex(6));
  auto file = open_file(path, O_RDWR | O_CREAT | O_EXCL);
  ::unlink(path.c_str());
  return file;
}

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

}  // namespace mayfly

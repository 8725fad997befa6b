#include "workspace/pack/cached_disk.h"

#include <sys/file.h>
#include <unistd.h>

#include <csignal>

#include "lib/base/files.h"
#include "lib/base/sparse.h"
#include "lib/base/wire.h"
#include "workspace/content.h"
#include "workspace/paths.h"

namespace mayfly::workspace {
namespace {

// What is replaced becomes a hole, so it takes no room here, but a remote client has to send a disk's holes
// too.
constexpr std::uint64_t most_growth = 2;
constexpr std::uint64_t free_growth = MiB;

struct Stamps {
  std::uint64_t first_size = 0;
  std::vector<Stamp> of_nodes;
  std::vector<std::uint32_t> first_blocks;
  void fields(auto& visit) { visit(first_size, of_nodes, first_blocks); }
};

// Whether no VM has the file, and no checkpoint. The kernel grants this lease only if no process has it open
// by another descriptor, but knows nothing of other machines.
bool is_only_ours(int file) {
  // An open during the lease raises a signal, and this one is ignored by default.
  if (is_on_network_filesystem(file) || ::fcntl(file, F_SETSIG, SIGURG) != 0 ||
      ::fcntl(file, F_SETLEASE, F_WRLCK) != 0)
    return false;
  Status status{};
  const bool has_one_name = ::fstat(file, &status) == 0 && status.st_nlink == 1;
  ::fcntl(file, F_SETLEASE, F_UNLCK);
  return has_one_name;
}

Result<std::string> read_whole(int entry, const char* name) {
  const Fd file = TRY(open_at(entry, name, O_RDONLY));
  const std::uint64_t size = TRY(size_of(file.get()));
  if (size > 2 * GiB) return fail("the cached {} is damaged", name);
  std::string bytes(size, '\0');
  TRY(read_at(file.get(), 0, bytes));
  return bytes;
}

}  // namespace

Result<Manifest> read_cached_manifest(int entry) {
  return decode_manifest(TRY(read_whole(entry, "manifest")));
}

Result<DiskDraft> DiskDraft::create(const std::string& folder) {
  Fd disk = TRY(open_file(join_path(folder, cached_disk_name), O_RDWR | O_CREAT | O_TRUNC, 0644));
  return DiskDraft{folder, std::move(disk)};
}

Result<DiskDraft> DiskDraft::inherit(int entry, const std::string& folder) {
  Stamps stamps = TRY(wire::decode<Stamps>(TRY(read_whole(entry, "stamps"))));
  const Fd old = TRY(open_at(entry, cached_disk_name, O_RDONLY));
  if (TRY(size_of(old.get())) > most_growth * stamps.first_size + free_growth)
    return fail("the disk has grown too much");
  Manifest manifest = TRY(read_cached_manifest(entry));
  if (manifest.nodes.size() != stamps.of_nodes.size() || manifest.nodes.size() != stamps.first_blocks.size())
    return fail("the stamps are damaged");

  // Whoever is about to open the disk holds the entry's lock.
  const std::string path = join_path(folder, cached_disk_name);
  if (::flock(entry, LOCK_EX | LOCK_NB) == 0 && is_only_ours(old.get())) {
    TRY(check(::renameat(entry, cached_disk_name, AT_FDCWD, path.c_str()), "cannot create {}", path));
    // After a crash, the old entry must not have a disk that is half changed.
    TRY(check(::fsync(entry), "cannot flush the cache"));
  } else {
    TRY(copy_file(old.get(), TRY(create(folder)).disk));
  }
  Fd disk = TRY(open_file(path, O_RDWR));
  return DiskDraft{folder, std::move(disk),
                   Packing{std::move(manifest), std::move(stamps.of_nodes), std::move(stamps.first_blocks)},
                   stamps.first_size};
}

Result<> DiskDraft::describe(const Packing& packing) const {
  const std::uint64_t size = first_size > 0 ? first_size : TRY(size_of(disk.get()));
  TRY(write_file(folder + "/stamps", wire::encode(Stamps{size, packing.stamps, packing.first_blocks})));
  return write_file(folder + "/manifest", encode_manifest(packing.manifest));
}

}  // namespace mayfly::workspace

#include "rootfs/import/new_image.h"

#include <unistd.h>

#include "base/files.h"
#include "base/sha256.h"
#include "rootfs/import/progress.h"

namespace mayfly::rootfs {
namespace {

// Readable by all, because a jailed VMM reads the disk under a uid of its own. The store's folders are what
// keep other users out.
constexpr mode_t file_mode = 0444;

}  // namespace

Result<std::string> write_image(const std::string& folder, const ImageConfig& config, const Filler& fill,
                                bool quiet) {
  const Fd disk = TRY(create_disk(folder));
  ErofsWriter writer(disk.get());
  TRY(fill(writer));
  TRY(writer.finish());
  return seal_image(folder, config, disk, quiet);
}

Result<Fd> create_disk(const std::string& folder) {
  return open_file(folder + "/" + disk_file, O_RDWR | O_CREAT | O_EXCL);
}

Result<std::string> seal_image(const std::string& folder, const ImageConfig& config, const Fd& disk,
                               bool quiet) {
  const std::uint64_t size = TRY(check(::lseek(disk.get(), 0, SEEK_END), "cannot read the disk's size"));
  // Start writing the disk out now, so that this overlaps with the hashing.
  ::sync_file_range(disk.get(), 0, 0, SYNC_FILE_RANGE_WRITE);

  Sha256 hash;
  hash.update(encode_config(config) + "\n");
  Progress progress("storing", size, quiet);
  TRY(drain(hashed(progress.track(read_range(disk.get(), 0, size)), hash)));
  std::string id = hash.finish();

  TRY(check(::fchmod(disk.get(), file_mode), "cannot set the disk's mode"));
  TRY(check(::fdatasync(disk.get()), "cannot flush the disk"));
  TRY(replace_file(folder + "/" + record_file, encode_record(id, config), file_mode));
  return id;
}

}  // namespace mayfly::rootfs

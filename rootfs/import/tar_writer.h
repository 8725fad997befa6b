// Writes a tar that keeps all that a disk has: names as bytes, nanosecond times and extended attributes.
#pragma once

#include <archive.h>

#include "base/owned.h"
#include "rootfs/import/tar_reader.h"

namespace mayfly::rootfs {

class TarWriter {
 public:
  Result<> open(int output);

  // `data` is for a regular file.
  Result<> add(const TarEntry& entry, const Stream& data = {});
  Result<> close() { return status_of(archive_write_close(archive_.get())); }

 private:
  Result<> status_of(la_ssize_t result) const;

  Owned<archive, archive_write_free> archive_{archive_write_new()};
};

}  // namespace mayfly::rootfs

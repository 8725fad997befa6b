// Writes a tar. Names are bytes, of any length.
#pragma once

#include <archive.h>

#include "lib/base/owned.h"
#include "rootfs/import/tar_reader.h"

namespace mayfly::rootfs {

class TarWriter {
 public:
  // Only pax keeps nanoseconds and extended attributes.
  enum class Format { pax, gnu };
  Result<> open(int output, Format format = Format::pax);

  // `data` is for a regular file.
  Result<> add(const TarEntry& entry, const Stream& data = {});
  Result<> close() { return status_of(archive_write_close(archive_.get())); }

 private:
  Result<> status_of(la_ssize_t result) const;

  Owned<archive, archive_write_free> archive_{archive_write_new()};
};

}  // namespace mayfly::rootfs

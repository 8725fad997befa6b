// gzip, zstd, xz and bzip2, told apart by their first bytes.
#pragma once

#include "rootfs/stream.h"

namespace mayfly::rootfs {

struct Decompressed {
  Stream stream;
  bool was_compressed;
};

// Takes off one layer of compression, if there is one; never more, so a bomb cannot nest.
Result<Decompressed> decompress(Stream stream);

}  // namespace mayfly::rootfs

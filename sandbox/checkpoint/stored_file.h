// The files of a checkpoint. None changes once it is sealed, so checkpoints share them as hard links.
#pragma once

#include "lib/base/sparse.h"
#include "sandbox/checkpoint/extents.h"

namespace mayfly::checkpoint {

struct StoredFile {
  std::string name;
  std::uint64_t size = 0;
  std::int64_t modified_ns = 0;
  std::uint32_t checksum = 0;  // the CRC-32 of each page that is not all zeros, behind its offset
  MAYFLY_STORED("file", name, size, modified_ns, checksum)
};

Result<StoredFile> seal_file(int folder, const std::string& name);

// Whether the file still has the size and the time with which it was sealed. It reads none of it.
bool looks_untouched(int folder, const StoredFile& file);

// Reads all of it. The error says what is wrong.
Result<> verify_file(int folder, const StoredFile& file);

// A name that is the same for every descriptor of one file, for as long as that file does not change.
Result<std::string> name_for(std::string_view kind, int file);

}  // namespace mayfly::checkpoint

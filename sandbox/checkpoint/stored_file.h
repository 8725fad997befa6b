// The files of a checkpoint. None changes once it is sealed, so checkpoints share them as hard links.
#pragma once

#include "base/fd.h"
#include "sandbox/checkpoint/extents.h"

namespace mayfly::checkpoint {

struct StoredFile {
  std::string name;
  std::uint64_t size = 0;
  std::int64_t modified_ns = 0;
  std::uint32_t checksum = 0;  // the CRC-32 of each page that is not all zeros, behind its offset
  void fields(auto& visit) { visit(name, size, modified_ns, checksum); }
};

Result<StoredFile> seal_file(int folder, const std::string& name);

// Whether the file still has the size and the time with which it was sealed. It reads none of it.
bool looks_untouched(int folder, const StoredFile& file);

// Reads all of it. The error says what is wrong.
Result<> verify_file(int folder, const StoredFile& file);

// A name that is the same for every descriptor of one file, for as long as that file does not change.
Result<std::string> name_for(std::string_view kind, int file);

// Gives the open file a name in the folder. That is a hard link where one can be made, and else a copy.
Result<> link_or_copy(int file, int folder, const std::string& name);

// Ranges outside which the file holds only zeros.
Result<Ranges> data_ranges(int file);

// Copies the ranges to the same places in another file.
Result<> copy_ranges(int from, int to, std::span<const Range> ranges);

Result<> read_at(int file, std::uint64_t offset, std::span<char> into);
bool is_zero(std::string_view bytes);

}  // namespace mayfly::checkpoint

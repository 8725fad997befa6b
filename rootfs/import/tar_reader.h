// The entries of an uncompressed tar, one after another.
#pragma once

#include <optional>

#include "rootfs/file_tree.h"
#include "rootfs/import/archive_input.h"

namespace mayfly::rootfs {

struct TarEntry {
  std::string path;  // as the archive spells it
  mode_t type = 0;   // 0 for a hard link
  std::string target;
  Attributes attributes;
  std::uint64_t size = 0;
  dev_t device = 0;
};

class TarReader {
 public:
  explicit TarReader(Stream stream);

  // Over a whole file, where unread data can be stepped over.
  TarReader(int file, std::uint64_t size);

  // Empty after the last entry.
  Result<std::optional<TarEntry>> next();

  // The current entry's next bytes; they fill the buffer.
  Result<> read(std::span<char> buffer);

  // After next(), where the entry's data starts.
  std::uint64_t position() const;

  // After the last entry: whether the tar has its closing blocks, so that nothing is missing.
  bool is_closed() const;

 private:
  Result<> open();

  ArchiveInput input_;
  bool is_open_ = false;
  std::optional<Budget> header_budget_;  // set while a header is read
  std::uint64_t offset_ = 0;             // of the next read from a file
};

// Resolves "." and ".." by the text alone, never above the root; no slash is left at either end.
std::string clean_path(std::string_view path);

}  // namespace mayfly::rootfs

// A merge starts from the version that both sides last agreed on: its base. That is on the mount's disk, or
// else in the mount's record, which gets it from the write-back or the refresh that made it the agreed one.
#pragma once

#include "rootfs/erofs_reader.h"
#include "workspace/pack/pack_cache.h"
#include "writeback/writeback.h"

namespace mayfly::writeback {

// Empty unless the disk has a file there, within the limit.
std::optional<std::string> read_from_disk(rootfs::ErofsReader& disk, std::string_view path,
                                          std::size_t limit);

class BaseReader {
 public:
  BaseReader(const PackedMount& packed, const Bases& bases)
      : packed_(packed), bases_(bases), disk_(packed.disk.get()) {}

  // Empty unless that very version can still be had.
  std::optional<std::string> read(const std::string& path, const Node& agreed);

 private:
  const PackedMount& packed_;
  const Bases& bases_;
  rootfs::ErofsReader disk_;
};

// Gives the content of a change's agreed version; or nothing if the record does not need it.
using ReadAgreed = std::function<std::optional<std::string>(const std::string& path, const Change& change)>;

// Sets `base` in the changes that go ahead: for text files, refs and indexes, up to what a record holds.
void note_bases(Changes& changes, const ReadAgreed& read);

inline bool is_text(std::string_view content) { return content.find('\0') == std::string_view::npos; }
inline bool is_file(const std::optional<Node>& node) { return node && node->kind == Kind::file; }

}  // namespace mayfly::writeback

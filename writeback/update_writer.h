// Writes an update for the agent (agent/mounts/update_stream.h), with content from a packed disk.
#pragma once

#include "agent/mounts/update_stream.h"
#include "rootfs/erofs_reader.h"
#include "writeback/writeback.h"

namespace mayfly::writeback {

class UpdateWriter {
 public:
  UpdateWriter(int disk, int output) : disk_(disk), output_(output) {}

  Result<> remove(std::string_view path, const agent::Expectation& expected);

  // A file's content is what the disk has at this path, unless `text` is given.
  Result<> put(std::string_view path, const Node& node, const agent::Expectation& expected,
               const std::string* text = nullptr);

  Result<> finish();

 private:
  Result<> add(std::string_view bytes);
  Result<> add_step(const agent::UpdateStep& step);

  rootfs::ErofsReader disk_;
  int output_;
  std::string pending_;
};

}  // namespace mayfly::writeback

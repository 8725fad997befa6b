#include "writeback/update_writer.h"

#include "lib/base/bytes.h"
#include "lib/base/fd.h"
#include "lib/base/wire.h"

namespace mayfly::writeback {

using Action = agent::UpdateStep::Action;

Result<> UpdateWriter::add(std::string_view bytes) {
  pending_ += bytes;
  return pending_.size() < rootfs::stream_chunk ? Result<>()
                                                : write_all(output_, std::exchange(pending_, {}));
}

Result<> UpdateWriter::add_step(const agent::UpdateStep& step) {
  const std::string bytes = wire::encode(step);
  TRY(add(bytes_of(std::uint64_t{bytes.size()})));
  return add(bytes);
}

Result<> UpdateWriter::remove(std::string_view path, const agent::Expectation& expected) {
  return add_step({.action = Action::remove, .path = std::string(path), .expected = expected});
}

Result<> UpdateWriter::put(std::string_view path, const Node& node, const agent::Expectation& expected,
                           const std::string* text) {
  const bool is_file = node.kind == Kind::file;
  const Action action = is_file ? Action::file : node.is_directory() ? Action::folder : Action::symlink;
  TRY(add_step({action, std::string(path), node.mode, node.mtime, node.size, node.target, expected}));
  if (!is_file) return {};
  if (text != nullptr) return add(*text);
  const std::optional found = TRY(disk_.look_up(path));
  if (!found || found->size != node.size) return fail("the packed disk lacks {}", path);
  const rootfs::Stream data = disk_.read(*found);
  std::string chunk(std::min(node.size, rootfs::stream_chunk), '\0');
  while (const std::size_t count = TRY(data(chunk))) TRY(add({chunk.data(), count}));
  return {};
}

Result<> UpdateWriter::finish() {
  TRY(add_step({}));
  return write_all(output_, pending_);
}

}  // namespace mayfly::writeback

#include "sandbox/mounts/update_files.h"

#include "agent/mounts/update_stream.h"
#include "lib/base/bytes.h"
#include "lib/base/error_kind.h"
#include "lib/base/wire.h"

namespace mayfly {

Result<std::vector<std::string>> UpdateFiles::feed(std::string_view bytes) {
  std::vector<std::string> paths;
  while (!bytes.empty()) {
    const std::uint64_t skipped = std::min<std::uint64_t>(content_left_, bytes.size());
    content_left_ -= skipped;
    bytes.remove_prefix(skipped);

    const auto fill_to = [&](std::size_t wanted) {
      const std::string_view more = bytes.substr(0, wanted - std::min(wanted, step_.size()));
      bytes.remove_prefix(more.size());
      return step_.append(more).size() >= wanted;
    };
    std::uint64_t size = 0;
    if (!fill_to(sizeof size)) break;
    step_.copy(writable_bytes_of(size).data(), sizeof size);
    if (size > agent::max_update_step_bytes)
      return fail(ErrorKind::invalid, "a step of the update is too large");
    if (!fill_to(sizeof size + size)) break;
    auto step = wire::decode<agent::UpdateStep>(std::string_view(step_).substr(sizeof size));
    if (!step) return fail(ErrorKind::invalid, "a step of the update is damaged");
    step_.clear();
    if (step->action != agent::UpdateStep::Action::file) continue;
    content_left_ = step->size;
    if (step->size > 0) paths.push_back(std::move(step->path));
  }
  return paths;
}

}  // namespace mayfly

#include "sandbox/checkpoint/layers.h"

#include <algorithm>
#include <map>

#include "lib/base/sparse.h"
#include "lib/base/units.h"
#include "snapshot/ranges.h"

namespace mayfly::checkpoint {
namespace {

// Zeros that are left out split an extent in two. A guest chooses where its zeros are, so this bounds how
// often.
constexpr std::uint64_t max_splits = 4096;
static_assert(max_planned_extents + max_splits <= snapshot::max_extents);

// Appends pages to a layer's file in rising order, and leaves out long runs of zeros.
class LayerWriter {
 public:
  LayerWriter(int file, std::uint64_t index, std::uint64_t least_hole, std::uint64_t room)
      : file_(file), index_(index), least_hole_(least_hole), room_(room) {}

  // What comes next lies beyond bytes that this layer must not hide.
  void begin_range() { may_extend_ = false; }

  Result<> add(std::uint64_t start, std::string_view bytes) {
    for (std::size_t at = 0, end = 0; at < bytes.size(); at = end + page_size) {
      for (end = at; end < bytes.size() && !is_zero(bytes.substr(end, page_size));) end += page_size;
      if (end > at) TRY(append(start + at, bytes.substr(at, end - at)));
    }
    return {};
  }

  const Extents& extents() const { return extents_; }

 private:
  Result<> append(std::uint64_t start, std::string_view pages) {
    if (pages.size() > room_) return make_failure(EDQUOT, "cannot add a layer", {});
    room_ -= pages.size();
    if (!std::exchange(may_extend_, true) || start - extents_.back().end() >= least_hole_)
      extents_.push_back(
          {start, 0, index_, extents_.empty() ? 0 : extents_.back().offset + extents_.back().size});
    Extent& last = extents_.back();
    last.size = start + pages.size() - last.start;
    return write_all_at(file_, pages, last.offset + (start - last.start));
  }

  int file_;
  std::uint64_t index_;
  std::uint64_t least_hole_;
  std::uint64_t room_;
  bool may_extend_ = false;
  Extents extents_;
};

Layers drop_unseen_files(const std::vector<std::string>& files, Extents extents) {
  Layers layers;
  std::map<std::uint64_t, std::uint64_t> places;
  for (Extent& extent : extents) {
    const auto [place, is_new] = places.emplace(extent.file, layers.files.size());
    if (is_new) layers.files.push_back(files[extent.file]);
    extent.file = place->second;
  }
  layers.extents = std::move(extents);
  return layers;
}

}  // namespace

Result<std::vector<Fd>> open_layers(int folder, const Layers& layers) {
  std::vector<Fd> files;
  files.reserve(layers.files.size());
  for (const auto& name : layers.files) files.push_back(TRY(open_at(folder, name, O_RDONLY)));
  return files;
}

Result<Layers> add_layer(int lower_folder, const Layers& lower, const Delta& delta, int output,
                         const std::string& name, std::uint64_t room) {
  const std::vector<Fd> files = TRY(open_layers(lower_folder, lower));
  const std::uint64_t newest = files.size();
  const Extents current = overlay(lower.extents, in_place(delta.ranges, newest));
  const Ranges planned = plan_layer(lower.extents, delta.ranges);
  std::uint64_t total = 0;
  for (const Range& range : planned) total += range.size;

  LayerWriter writer(output, newest, std::max(64 * KiB, total / max_splits + 1), room);
  std::string buffer(256 * KiB, '\0');
  for (const Range& range : planned) {
    writer.begin_range();
    for (const Extent& part : within(current, range)) {
      for (std::uint64_t done = 0; done < part.size; done += buffer.size()) {
        const std::span chunk(buffer.data(), std::min(buffer.size(), part.size - done));
        TRY(read_at(part.file == newest ? delta.file : files[part.file].get(), part.offset + done, chunk));
        TRY(writer.add(part.start + done, {chunk.data(), chunk.size()}));
      }
    }
  }
  std::vector<std::string> names = lower.files;
  names.push_back(name);
  return drop_unseen_files(names, overlay(without(lower.extents, planned), writer.extents()));
}

}  // namespace mayfly::checkpoint

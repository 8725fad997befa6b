#include "vmm/layer_request.h"

#include "lib/base/units.h"

namespace mayfly::vmm {
namespace {

// It subtracts, because start + size could wrap.
bool fits(std::uint64_t start, std::uint64_t size, std::uint64_t limit) {
  return (start | size) % snapshot::page_size == 0 && size > 0 && start <= limit && size <= limit - start;
}

template <typename Entry>
Result<std::vector<Entry>> read_entries(Opener& opener, std::string_view field, const std::string& path,
                                        std::uint64_t most, std::uint64_t size) {
  const devices::Disk file = TRY(opener.disk(field, path));
  if (file.size % sizeof(Entry) != 0 || file.size / sizeof(Entry) > most)
    return fail("{}: expected at most {} entries of {} bytes", field, most, sizeof(Entry));
  std::vector<Entry> entries(file.size / sizeof(Entry));
  TRY(read_at(file.file.get(), 0, {reinterpret_cast<char*>(entries.data()), file.size}));
  for (std::uint64_t end = 0; const Entry& entry : entries) {
    if (entry.start < end || !fits(entry.start, entry.size, size))
      return fail("{}: the entry at {:#x} is out of order, out of range or not whole pages", field,
                  entry.start);
    end = entry.end();
  }
  return entries;
}

}  // namespace

Result<std::optional<LayerPaths>> parse_layer_paths(JsonObject& fields, const std::string& key) {
  const Json* section = fields.find(key);
  if (section == nullptr) return std::nullopt;
  JsonObject layers(*section, key);
  layers.require({"extents_path", "file_paths"});
  LayerPaths paths{layers.text("extents_path").value_or(""), layers.texts("file_paths")};
  TRY(layers.finish());
  return paths;
}

Result<snapshot::Layers> open_layers(Opener& opener, const LayerPaths& paths, std::uint64_t size) {
  snapshot::Layers layers;
  layers.extents =
      TRY(read_entries<snapshot::Extent>(opener, "extents_path", paths.extents, snapshot::max_extents, size));
  std::vector<std::uint64_t> sizes;
  for (const auto& path : paths.files) {
    devices::Disk file = TRY(opener.disk("file_paths", path));
    sizes.push_back(file.size);
    layers.files.push_back(std::move(file.file));
  }
  for (const snapshot::Extent& extent : layers.extents) {
    if (extent.file >= sizes.size() || !fits(extent.offset, extent.size, sizes[extent.file]))
      return fail("extents_path: the entry at {:#x} names bytes that no file has", extent.start);
  }
  return layers;
}

Result<std::vector<snapshot::Range>> read_ranges(Opener& opener, const std::string& path,
                                                 std::uint64_t size) {
  return read_entries<snapshot::Range>(opener, "ranges_path", path, size / snapshot::page_size, size);
}

}  // namespace mayfly::vmm

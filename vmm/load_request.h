// The body of PUT /snapshot/load, and how it points a saved VM at other backings.
#pragma once

#include <map>

#include "vmm/backings.h"

namespace mayfly::vmm {

enum class HugePages { as_saved, none, transparent };

struct LoadRequest {
  std::string snapshot_path;
  std::optional<std::string> memory_path;
  std::optional<LayerPaths> memory_layers;  // over that file, or over zeros
  std::optional<std::string> prefetch_path;
  bool resume = false;
  bool advance_clock = false;
  bool track_dirty_pages = false;
  HugePages huge_pages = HugePages::as_saved;
  std::map<std::string, std::string> drive_paths;  // by id
  std::map<std::string, std::optional<LayerPaths>> drive_layers;
  std::map<std::string, std::string> tap_names;
  std::optional<std::string> vsock_path;
};

Result<LoadRequest> parse_load_request(JsonObject fields);

// Fails if an override names no device, or if a backing that was a descriptor has no override.
Result<> apply_overrides(const LoadRequest& request, VmConfig& config);

}  // namespace mayfly::vmm

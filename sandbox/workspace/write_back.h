// One writable mount's way back: from a received stream to its source, a review folder or a rescue.
#pragma once

#include "sandbox/workspace/pack_cache.h"
#include "sandbox/workspace/records.h"

namespace mayfly::workspace {

struct Destination {
  std::string review;  // if not empty, changes go here and the source stays as it is
  std::string rescue;  // for changes that cannot be applied
  ProtectedPaths protected_paths;
};

class MountWriter {
 public:
  explicit MountWriter(const PackedMount& packed) : packed_(packed), baseline_(packed.manifest) {}

  WritebackReport write_back(const Received& received, Staging& staging, const Destination& destination,
                             BoundaryLog& log);

 private:
  Result<> deliver(const Staging& staging, const Destination& destination, Changes& changes);

  const PackedMount& packed_;
  Baseline baseline_;
  OutputRecorder recorder_;
};

}  // namespace mayfly::workspace

// Writes a mount's disk, hashing exactly the bytes that go in.
#pragma once

#include "workspace/git/view.h"
#include "workspace/pack/scan.h"

namespace mayfly::workspace {

struct Packing {
  Manifest manifest;
  std::vector<Stamp> stamps;  // one for each of its nodes
};

// Fails with EAGAIN if a file shrank or changed its type meanwhile: scan again, then.
// With `earlier`, the disk holds that packing of the same mount. It is amended, and only what differs is
// read.
Result<Packing> pack_mount(const Mount& mount, int root, const Scan& scan, const GitContext& git, int disk,
                           std::optional<Packing> earlier = {});

}  // namespace mayfly::workspace

// Writes a mount's disk, hashing exactly the bytes that go in.
#pragma once

#include "workspace/git/view.h"
#include "workspace/pack/scan.h"

namespace mayfly::workspace {

struct Packing {
  Manifest manifest;
  std::vector<Stamp> stamps;  // one for each of its nodes
  std::vector<std::uint32_t>
      first_blocks;  // likewise, if the disk is for a guest: where a file's data begins
};

// Fails with EAGAIN if a file shrank or changed its type meanwhile; the caller should then scan again.
// If `earlier` is given, the disk holds that packing of the same mount. The disk is then amended, and only
// the files that differ are read.
Result<Packing> pack_mount(const Mount& mount, int root, const Scan& scan, const GitContext& git, int disk,
                           std::optional<Packing> earlier = {});

}  // namespace mayfly::workspace

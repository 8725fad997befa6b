// Which entries of a mount's earlier disk may stay as they are. It makes no system call.
#pragma once

#include "workspace/pack/pack.h"

namespace mayfly::workspace {

struct Reuse {
  static constexpr std::size_t none = SIZE_MAX;

  std::vector<std::size_t> nodes;  // for each entry of the scan, the earlier node that stays, or `none`
  std::vector<std::string> stale;  // paths to take off the disk
};

// Without an earlier packing, nothing stays.
Reuse plan_reuse(const Scan& scan, const Packing& earlier);

}  // namespace mayfly::workspace

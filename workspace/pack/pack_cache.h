// Packed mounts, kept while their sources stay the same, and amended when they change.
#pragma once

#include "workspace/manifest.h"
#include "workspace/mounts.h"
#include "workspace/pack/filter.h"

namespace mayfly::workspace {

struct PackedMount {
  Mount mount;
  Filter filter;
  Fd root;  // the mount's root() on the host
  Fd disk;
  Manifest manifest;
  bool has_git = false;
};

class IgnoreRules;

// What to scan a mount with. Null if nothing is to be skipped as ignored.
Result<std::unique_ptr<IgnoreRules>> rules_for_packing(const Mount& mount, int root,
                                                       const WorkspaceSpec& spec, const Home& home);

// In the order given.
Result<std::vector<PackedMount>> pack_mounts(const std::vector<Mount>& mounts, const WorkspaceSpec& spec,
                                             const Home& home);

// NAME=VALUE entries with which a process packs the same, though it sees only the mounts and none of the
// host around them.
Result<std::vector<std::string>> variables_for_packing(const std::vector<Mount>& mounts,
                                                       const WorkspaceSpec& spec, const Home& home);

}  // namespace mayfly::workspace

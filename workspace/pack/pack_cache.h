// Packed mounts, kept while their sources stay the same, and amended when they change.
#pragma once

#include "workspace/file_index.h"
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
  FileIndex other_files;  // in mayfly-writeback: those that `manifest` leaves out
};

class IgnoreRules;

// What to scan a mount with. Null if nothing is to be skipped as ignored.
Result<std::unique_ptr<IgnoreRules>> rules_for_packing(const Mount& mount, int root,
                                                       const WorkspaceSpec& spec, const Home& home);

// In the order given.
Result<std::vector<PackedMount>> pack_mounts(const std::vector<Mount>& mounts, const WorkspaceSpec& spec,
                                             const Home& home);

// Packs what a mount's source now has at or under these paths, none of them in a git folder, into the empty
// file `disk`. The result withholds what `whole` does elsewhere. It is empty if the changes may bear on other
// files, so that all must be packed.
Result<std::optional<PackedMount>> pack_part(const PackedMount& whole, const WorkspaceSpec& spec,
                                             const Home& home, const std::set<std::string>& paths, int disk);

// NAME=VALUE entries with which a process packs the same, though it sees only the mounts and none of the
// host around them.
Result<std::vector<std::string>> variables_for_packing(const std::vector<Mount>& mounts,
                                                       const WorkspaceSpec& spec, const Home& home);

}  // namespace mayfly::workspace

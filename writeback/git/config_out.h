// The git config that may come back: what branches track, HTTP remotes and what a partial clone needs.
// None of it names a program or a path.
#pragma once

#include "workspace/git/config.h"
#include "writeback/writeback.h"

namespace mayfly::writeback {

struct ConfigEdit {
  GitConfig unset;  // every value of each of these keys goes
  GitConfig added;
  bool withholds = false;  // the guest changed more than this
};

// What to do to the host's config, given what the guest's was and is now. With no `host`, the repository
// is the guest's own, and `added` is its whole config.
ConfigEdit returning_config(const GitConfig* host, const GitConfig& was, const GitConfig& now);

// Whether objects may be missing because a remote has promised them.
bool is_partial_clone(const GitConfig& config);

}  // namespace mayfly::writeback

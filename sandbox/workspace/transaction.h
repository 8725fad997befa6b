// Applies a mount's changes to its source, wholly or not at all.
#pragma once

#include "sandbox/workspace/changes.h"

namespace mayfly::workspace {

// First brings all new content onto the source's filesystem, so a full disk fails before anything has
// moved. Then renames it into place, and undoes every step if one fails. Takes the changes that go ahead,
// as hold_conflicts() left them; a folder that stays because the host has more in it is dropped from them.
Result<> apply_changes(const std::string& root_path, int root, const Staging& staging, Changes& changes);

}  // namespace mayfly::workspace

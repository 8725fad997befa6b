// Finds the changes that would overwrite what the host did meanwhile.
#pragma once

#include "sandbox/workspace/changes.h"

namespace mayfly::workspace {

// Holds those back, and with any of them the rest of its git folder. Notes what the host has at each
// path that goes ahead. Files are compared by content, so no trick of timestamps hides an edit.
void hold_conflicts(int root, const Baseline& baseline, Changes& changes);

}  // namespace mayfly::workspace

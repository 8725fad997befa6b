// Takes in a guest's change stream. The stream is hostile: past this file its paths are relative,
// within the limits and form a tree, and its content lies in the staging folder.
#pragma once

#include "workspace/pack/pack_cache.h"
#include "writeback/staging.h"

namespace mayfly::writeback {

// `known` has the versions of which the guest may say that they are unchanged. Those arrive with no content.
Received receive_changes(int stream, Deadline deadline, const PackedMount& packed, Staging& staging,
                         const Versions& known = {});

// Stages the content of the files that the guest only renamed. It comes from the mount's disk, which
// holds what the guest has, whatever became of the source. A file that is on the host already needs none.
void stage_moved_files(const PackedMount& packed, const Baseline& baseline, Staging& staging,
                       Received& received);

// Adds to the manifest those of the mount's other files that the stream or the progress bears on. Call it
// before making a Baseline.
void load_touched_files(PackedMount& packed, const Received& received, const Progress& progress);

}  // namespace mayfly::writeback

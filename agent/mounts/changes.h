// Finds what a task changed in a writable mount, and sends it to the host.
#pragma once

#include "agent/mounts/left_out.h"
#include "agent/mounts/moves.h"

namespace mayfly::agent {

// Takes the overlay (without submounts), its read-only lower layer and its upper layer, all as folders.
// Needs root, writes nothing to disk, and visits only what the upper layer says may have changed.
// Given -1 for the upper layer, it visits and sends everything. `known` is an encoded list of KnownFile.
Result<> stream_changes(int merged_dir, int lower_dir, int upper_dir, int socket, std::string_view known = {},
                        const LeftOut& left_out = {}, bool names_only = false, MoveTracker* moves = nullptr);

// The same for one entry of a plain folder, under another name. The stream is empty if there is none.
Result<> stream_entry(int folder, const std::string& name, const std::string& sent_as, int socket);

}  // namespace mayfly::agent

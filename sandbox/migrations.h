// What turns the records of release 0.2.0 into today's, where they had another shape. Those that only lacked
// some fields need no code: see lib/store/formats.h.
#pragma once

#include "sandbox/mounts/waiting_changes.h"
#include "workspace/saved.h"

namespace mayfly {

// The mounts in a checkpoint of any version.
Result<workspace::SavedWorkspace> decode_saved_workspace(std::string_view bytes);

// A client's folder of sent mounts is of version 1 while it has a file with this name.
inline constexpr const char* sent_mounts_1_file = "first";

// Rewrites such a folder in version 2. Only one process at a time may call it.
Result<> migrate_sent_mounts(const std::string& folder);

// Gives entries to the bare streams of changes that a server kept.
void migrate_bare_streams(const WaitingChanges& waiting,
                          const std::function<bool(const std::string& sandbox)>& has_ended);

}  // namespace mayfly

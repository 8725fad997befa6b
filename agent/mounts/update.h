// Applies an update from the host (agent/mounts/update_stream.h) to a folder.
#pragma once

#include "agent/mounts/moves.h"
#include "lib/base/users.h"

namespace mayfly::agent {

// Nothing changes until all of it has arrived and every step's expectation holds. What it makes belongs to
// the user. Returns the first path at which an expectation failed, or else nothing.
Result<std::string> apply_update(int folder, int socket, const User& user, bool in_place,
                                 MoveTracker* moves = nullptr);

}  // namespace mayfly::agent

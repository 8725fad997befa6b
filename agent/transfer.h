// Files and folders in and out of a running sandbox.
#pragma once

#include "agent/mounts/moves.h"
#include "agent/mounts/update_stream.h"
#include "agent/protocol.h"
#include "lib/base/users.h"

namespace mayfly::agent {

// Makes the folder and those above it. The ones that it makes belong to the user.
Result<> make_folders_for(const User& user, const std::string& path);

Result<> send_file(int socket, const std::string& path);

// Nothing changes until the whole file has arrived. It, and any folder made for it, belong to the user.
Result<> receive_file(int socket, const PutFile& request, const User& user);

// All that is in a folder. A file is sent as the only entry of the folder that has it.
Result<> send_tree(int socket, const std::string& path);

// `mount` and `moves` are the root and the tracker of the target's mount, if it names one.
Result<> receive_update(int socket, const UpdateTarget& target, int mount, MoveTracker* moves,
                        const User& user);

}  // namespace mayfly::agent

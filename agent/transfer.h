// Single files in and out of a running sandbox.
#pragma once

#include "agent/protocol.h"
#include "agent/users.h"

namespace mayfly::agent {

// Those that it makes belong to the user.
Result<> make_folders_for(const User& user, const std::string& path);

Result<> send_file(int socket, const std::string& path);

// Nothing changes until the whole file has arrived. It, and any folder made for it, belong to the user.
Result<> receive_file(int socket, const PutFile& request, const User& user);

}  // namespace mayfly::agent

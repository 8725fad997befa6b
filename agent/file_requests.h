// Inspecting, listing, moving and removing files, and making folders, with no help from the image.
#pragma once

#include "agent/session_protocol.h"
#include "lib/base/users.h"

namespace mayfly::agent {

Result<> serve_file_request(int socket, const FileRequest& request, const User& user);

}  // namespace mayfly::agent

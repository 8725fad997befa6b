// Inspecting, listing, watching, moving and removing files, and making folders, with no help from the image.
#pragma once

#include "agent/session_protocol.h"
#include "lib/base/users.h"

namespace mayfly::agent {

Result<> serve_file_request(int socket, const FileRequest& request, const User& user);

// Reports the changes in a folder as they happen. Returns when the host hangs up, or the folder is gone.
Result<> watch_files(int socket, const FileRequest& request);

}  // namespace mayfly::agent

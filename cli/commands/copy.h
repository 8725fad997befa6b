// `mayfly cp`, for other commands.
#pragma once

#include "cli/remote/client.h"

namespace mayfly::cli {

// Copies what is in a host's folder into a guest's, as `mayfly cp FOLDER/. SANDBOX:TARGET` does.
Result<> copy_content_in(const PoolClient& pool, const std::string& folder, const std::string& sandbox,
                         const std::string& target);

}  // namespace mayfly::cli

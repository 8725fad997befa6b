// Running a pool and a gateway as one service.
#pragma once

#include "gateway/serve/plan.h"

namespace mayfly::serve {

// Both return when the service has been told to stop, and has drained.
Result<int> serve_here(const ServeOptions& options, const ServeConfig& config, const std::string& own_key,
                       ListenAddress address);
Result<int> serve_emulated(const ServeOptions& options, const ServeConfig& config, ListenAddress address);

}  // namespace mayfly::serve

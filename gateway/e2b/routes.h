// E2B's API, served over the pool's routes. docs/e2b.md says what is served and what is refused.
#pragma once

#include "gateway/routes.h"

namespace mayfly::gateway::e2b {

// Sandboxes and snapshots, for a client with a tenant's key.
bool is_for_control(std::string_view path);
Result<> serve_control(const Call& call);

// Commands, files, the interpreter and a guest's ports, for a client with one sandbox's token.
bool is_for_a_sandbox(const ServerConnection& client);
Result<> serve_sandbox(const Call& call);

}  // namespace mayfly::gateway::e2b

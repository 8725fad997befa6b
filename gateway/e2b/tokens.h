// Sandboxes' tokens, and URLs that are signed with them. Nothing is stored: a token is TENANT.MAC, and the
// MAC is of the tenant's name and the sandbox's id.
#pragma once

#include "gateway/e2b/answers.h"
#include "gateway/settings.h"

namespace mayfly::gateway::e2b {

std::string token_for(const Settings& settings, std::string_view tenant, std::string_view sandbox);

// For those who may see what the sandbox serves, but not run code in it.
std::string traffic_token_for(const Settings& settings, std::string_view tenant, std::string_view sandbox);

// Null unless it is this sandbox's token, or its traffic token where that is enough.
const Tenant* tenant_with_token(const Settings& settings, std::string_view token, std::string_view sandbox,
                                bool takes_traffic_token = false);

// Whether the query of a request to /files has a signature by this token that has not expired.
bool is_signed(const Query& query, bool writes, std::string_view token);

}  // namespace mayfly::gateway::e2b

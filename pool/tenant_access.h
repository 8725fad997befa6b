// What a tenant may ask of the pool. Routes and settings are closed to tenants unless they are listed here.
#pragma once

#include "pool/routes.h"

namespace mayfly::pool {

// Comes before every route, and does nothing for the pool's own user. For a tenant it sets `call.tenant`, and
// turns `call.id` into the id of a sandbox that is the tenant's own, so that no route has to check that.
Result<> admit_tenant(Call& call, std::string_view route);

}  // namespace mayfly::pool

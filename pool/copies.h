// Starting sandboxes from what the pool has saved: the copies of a fork, and a sandbox that was paused.
#pragma once

#include "pool/pool.h"
#include "pool/server/requests.h"

namespace mayfly::pool {

using HasLeft = std::function<bool()>;

// If one copy fails to start, those that have started are ended.
Result<std::vector<std::shared_ptr<Session>>> fork_session(Pool& pool, Session& parent,
                                                           const ForkRequest& request,
                                                           const HasLeft& client_has_left);

// If it fails, the sandbox stays paused.
Result<std::shared_ptr<Session>> resume_session(Pool& pool, const std::string& id, const GivenPolicy& given,
                                                const HasLeft& client_has_left);

// Resumes what this pool paused when it last stopped, and tells the operator of any that it cannot.
void resume_after_stop(Pool& pool);

}  // namespace mayfly::pool

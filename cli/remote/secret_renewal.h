// --secret-from: this process runs the shell text, and a pool is only ever sent the value.
#pragma once

#include <thread>

#include "cli/remote/client.h"
#include "lib/policy/spec.h"

namespace mayfly::cli {

// The present value of each secret that has a source, by name.
Result<std::map<std::string, std::string>> fetch_secrets(const Words& sources);

// Sends a sandbox new values when its own are old, or a server has refused one. It does so until the sandbox
// ends or the thread is stopped. There is no thread if there are no sources.
Result<std::jthread> renew_secrets(const PoolClient& pool, const std::string& sandbox, const Words& sources);

// The same in a process of its own. Call it while this process has one thread.
Result<> leave_renewing(const PoolClient& pool, const std::string& sandbox, const Words& sources);

}  // namespace mayfly::cli

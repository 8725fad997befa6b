// Starting a sandbox that a pool keeps.
#pragma once

#include <functional>
#include <nlohmann/json.hpp>
#include <thread>

#include "cli/remote/client.h"
#include "cli/run_options.h"

namespace mayfly::cli {

struct SandboxOrder {
  Spec spec;
  Json body;             // from settings_body()
  bool is_held = false;  // so that it ends with this process
  WaitLimit limit = endless;
};

struct NewSandbox {
  std::string id;
  Json answer;
  bool has_log_here = false;  // its mounts were sent to a gateway
  std::optional<api::Request> hold;
  std::jthread renewal;  // of the secrets of one that is held
};

// Sends the mounts and runs the set-up, where those are needed. A failure leaves no sandbox.
Result<NewSandbox> request_sandbox(const PoolClient& pool, SandboxOrder order);

// Is given the new sandbox's id and the pool's answer. If it fails, the sandbox is removed again.
using AnnounceSandbox = std::function<Result<>(const std::string& id, const Json& answer)>;

// For `create` and `shell`. Returns the sandbox's id.
Result<std::string> create_sandbox(const PoolClient& pool, const RunPlan& plan,
                                   const AnnounceSandbox& announce = {});

}  // namespace mayfly::cli

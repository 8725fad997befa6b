// One sandbox of a pool, for every command that moves its changes. The CLI and the MCP server use only this,
// so neither has to know where the mounts' workspace is: in the pool, or on this machine behind a gateway.
#pragma once

#include <nlohmann/json.hpp>

#include "cli/remote/client.h"
#include "workspace/live/rounds.h"
#include "workspace/outcome.h"
#include "workspace/requests.h"

namespace mayfly::cli {

// Each answer is the API's, with `notes` for the user, and with the Delivery as it stands for this machine.
class SandboxClient {
 public:
  // By id or name. One that has ended can still be synced or removed while its changes wait on a server.
  static Result<std::unique_ptr<SandboxClient>> open(const PoolClient& named, const std::string& sandbox,
                                                     const WaitLimit& limit = endless);
  SandboxClient(PoolClient pool, std::string sandbox, const WaitLimit& limit)
      : pool_(std::move(pool)), sandbox_(std::move(sandbox)), limit_(limit) {}
  virtual ~SandboxClient() = default;

  virtual Result<Json> sync(bool merges = false);
  virtual Result<Json> refresh(const RefreshRequest& request);
  // One round of live mounts; a local pool takes each for one before a command. Without `is_heard` nobody
  // reads the notes, so they come again.
  virtual Result<RoundReport> catch_up(Occasion occasion, bool is_heard);
  virtual Result<> diff(const DiffRequest& request, const api::Request::TakeNote& take_note,
                        const TakeBytes& take);
  // These two fail, and leave the sandbox alive, if its changes cannot be made safe.
  virtual Result<Json> pause(const std::string& body);
  virtual Result<Json> remove(bool abandons);
  // For a sandbox that has ended by itself, with this `end` record.
  virtual Result<Json> collect(Json end);

 protected:
  Result<Json> call(const api::Target& target, std::string_view body = "") const {
    return pool_.call(target, body, limit_);
  }

  const PoolClient pool_;
  const std::string sandbox_;
  const WaitLimit limit_;
};

Result<Json> remove_sandbox(const PoolClient& pool, const std::string& sandbox);

// In sent_sandbox.cpp, for SandboxClient::open(). Null if the sandbox has no mounts from this state folder.
Result<std::unique_ptr<SandboxClient>> open_sent_sandbox(const PoolClient& pool, const std::string& sandbox,
                                                         const WaitLimit& limit);

}  // namespace mayfly::cli

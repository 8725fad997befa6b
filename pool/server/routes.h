// The handlers of the routes in lib/api/routes.h. Each answers its call, or returns the error to answer with.
#pragma once

#include "lib/api/answers.h"
#include "lib/api/routes.h"
#include "pool/pool.h"
#include "pool/server/connection.h"
#include "pool/server/requests.h"

namespace mayfly::pool {

struct Call {
  Pool& pool;
  Connection& client;
  std::string id;                        // from the path
  std::string item;                      // likewise: a command, port or context of that sandbox
  std::shared_ptr<const Tenant> tenant;  // null for the pool's own user

  // The live sandboxes that the caller may know of, oldest first.
  std::vector<std::shared_ptr<Session>> sessions() const;

  // The checkpoints and paused sandboxes that it may know of.
  checkpoint::Store store() const { return pool.checkpoints().store(client.tenant()); }

  // The caller's ceilings. A tenant's lie within the pool's.
  const Ceilings& ceilings() const { return tenant ? tenant->ceilings : pool.config().ceilings; }

  Principal principal() const { return {pool.config().ceilings.lowered_defaults(), store(), tenant.get()}; }

  BlobStore blobs() const {
    return {pool.home(), client.tenant(), tenant ? tenant->max_sent : default_max_sent};
  }

  BlobStore::Meter upload_meter() const;

  // Sends a whole answer.
  Result<> answer(int status, const Json& body) const;
  Result<> answer_empty() const;
};

// Reads one request and answers it.
void serve_request(Pool& pool, Connection& client);

#define MAYFLY_HANDLER(name, ...) Result<> name(const Call& call);
MAYFLY_ROUTES(MAYFLY_HANDLER)
#undef MAYFLY_HANDLER

api::SandboxInfo describe_sandbox(const Call& call, Session& session);

// It also lists the secrets whose values this process lacks, which a resume must therefore bring.
api::SandboxInfo describe_paused(const Call& call, const checkpoint::Listing& paused);

// The sandbox, with the notes that it has for its user.
Result<> answer_with_notes(const Call& call, int status, Session& session);

// Answers a claim that failed after the sandbox's log had begun, with that log's end.
Result<> answer_failed_claim(const Call& call, const Session::Started& started);

// In process_routes.cpp.
api::CommandInfo describe_command(const TrackedCommand& command);

// In review_routes.cpp.
Result<> send_spool(Connection& client, std::string_view type, const std::string& lead, const Spool& spool);

// A relative path starts at the sandbox's working folder.
std::string guest_path(const SessionInfo& info, const std::string& path);

// What the guest's filesystem refused is the request's fault, unless the VM itself is gone.
Failure judge_file_failure(const Error& error, Sandbox& sandbox);

// Runs a transfer, which is cut off if the sandbox must end meanwhile.
Result<> transfer(const Call& call, const std::function<Result<>(Session&, Sandbox&)>& move);

}  // namespace mayfly::pool

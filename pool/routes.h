// The API's routes; openapi.json describes them. Each answers its call, or returns the error to answer with.
#pragma once

#include "pool/connection.h"
#include "pool/pool.h"
#include "pool/requests.h"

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

  // A tenant's lie within the pool's.
  const Ceilings& ceilings() const { return tenant ? tenant->ceilings : pool.config().ceilings; }

  Asker asker() const { return {pool.config().ceilings.lowered_defaults(), store(), tenant.get()}; }

  Depot depot() const {
    return {pool.home(), client.tenant(), tenant ? tenant->max_sent : Depot::default_quota};
  }

  // Sends a whole answer.
  Result<> answer(int status, const Json& body) const;
};

// Reads one request and answers it.
void serve_request(Pool& pool, Connection& client);

// In sandbox_routes.cpp.
Result<> create_sandbox(const Call& call);
Result<> list_sandboxes(const Call& call);
Result<> inspect_sandbox(const Call& call);
Result<> update_sandbox(const Call& call);
Result<> destroy_sandbox(const Call& call);
Result<> hold_sandbox(const Call& call);
Result<> sync_sandbox(const Call& call);

Json describe_sandbox(const Call& call, Session& session);

// With the secrets whose values a resume must bring, because this process does not have them.
Json describe_paused(const Call& call, const checkpoint::Listing& paused);

// Answers a claim that failed after the sandbox's log had begun, with that log's end.
void answer_failed_claim(const Call& call, const Session::Started& started);

// In checkpoint_routes.cpp.
Result<> create_checkpoint(const Call& call);
Result<> list_checkpoints(const Call& call);
Result<> inspect_checkpoint(const Call& call);
Result<> remove_checkpoint(const Call& call);
Result<> fork_sandbox(const Call& call);
Result<> pause_sandbox(const Call& call);
Result<> resume_sandbox(const Call& call);

// In command_routes.cpp.
Result<> run_once(const Call& call);
Result<> exec_command(const Call& call);
Result<> run_code(const Call& call);
Result<> list_contexts(const Call& call);
Result<> drop_context(const Call& call);

// In process_routes.cpp.
Json describe_command(const TrackedCommand& command);
Result<> list_commands(const Call& call);
Result<> inspect_command(const Call& call);
Result<> attach_command(const Call& call);
Result<> signal_command(const Call& call);
Result<> feed_command(const Call& call);
Result<> cancel_command(const Call& call);
Result<> resize_command(const Call& call);

// In port_routes.cpp.
Result<> list_ports(const Call& call);
Result<> publish_port(const Call& call);
Result<> unpublish_port(const Call& call);
Result<> open_tunnel(const Call& call);

// In fs_routes.cpp.
Result<> stat_path(const Call& call);
Result<> list_folder(const Call& call);
Result<> make_folder(const Call& call);
Result<> move_path(const Call& call);
Result<> remove_path(const Call& call);
Result<> watch_folder(const Call& call);

// In review_routes.cpp.
Result<> send_spool(Connection& client, std::string_view type, const std::string& lead, const Spool& spool);
Result<> get_diff(const Call& call);
Result<> refresh_sandbox(const Call& call);
Result<> get_archive(const Call& call);
Result<> put_archive(const Call& call);

// In depot_routes.cpp.
Result<> find_missing_pieces(const Call& call);
Result<> put_pieces(const Call& call);
Result<> get_piece(const Call& call);
Result<> list_changes(const Call& call);
Result<> inspect_changes(const Call& call);
Result<> get_changes(const Call& call);
Result<> drop_changes(const Call& call);
Result<> update_sent_disk(const Call& call);

// In build_routes.cpp.
Result<> find_context(const Call& call);
Result<> put_context(const Call& call);
Result<> build_image(const Call& call);

// In file_routes.cpp.

// A relative path starts at the sandbox's working folder.
std::string guest_path(const SessionInfo& info, const std::string& path);

// What the guest's filesystem refused is the request's fault, unless the VM itself is gone.
Failure judge_file_failure(const Error& error, Sandbox& sandbox);

// Runs a transfer, which is cut off if the sandbox must end meanwhile.
Result<> transfer(const Call& call, const std::function<Result<>(Session&, Sandbox&)>& move);

Result<> get_file(const Call& call);
Result<> put_file(const Call& call);
Result<> get_log(const Call& call);

}  // namespace mayfly::pool

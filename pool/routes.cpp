#include "pool/routes.h"

#include <array>
#include <nlohmann/json.hpp>

#include "base/failpoint.h"
#include "base/text.h"
#include "pool/refusal.h"
#include "pool/requests.h"
#include "pool/tenant_access.h"
#include "pool/wiping.h"

namespace mayfly::pool {
namespace {

Result<> get_metrics(const Call& call) {
  call.client.answer(
      {200, call.pool.metrics().text(call.pool.gauges()), "text/plain; version=0.0.4; charset=utf-8"});
  return {};
}

struct Route {
  std::string_view method;
  std::string_view path;
  Result<> (*serve)(const Call&);
  bool takes_query = false;
};

constexpr std::array routes{
    Route{"POST", "/v1/run", run_once},
    Route{"POST", "/v1/sandboxes", create_sandbox},
    Route{"GET", "/v1/sandboxes", list_sandboxes, true},
    Route{"GET", "/v1/sandboxes/{id}", inspect_sandbox},
    Route{"PATCH", "/v1/sandboxes/{id}", update_sandbox},
    Route{"DELETE", "/v1/sandboxes/{id}", destroy_sandbox, true},
    Route{"POST", "/v1/sandboxes/{id}/exec", exec_command},
    Route{"POST", "/v1/sandboxes/{id}/code", run_code},
    Route{"GET", "/v1/sandboxes/{id}/contexts", list_contexts},
    Route{"DELETE", "/v1/sandboxes/{id}/contexts/{item}", drop_context},
    Route{"GET", "/v1/sandboxes/{id}/commands", list_commands},
    Route{"GET", "/v1/sandboxes/{id}/commands/{item}", inspect_command},
    Route{"GET", "/v1/sandboxes/{id}/commands/{item}/output", attach_command, true},
    Route{"POST", "/v1/sandboxes/{id}/commands/{item}/signal", signal_command},
    Route{"GET", "/v1/sandboxes/{id}/ports", list_ports},
    Route{"POST", "/v1/sandboxes/{id}/ports", publish_port},
    Route{"DELETE", "/v1/sandboxes/{id}/ports/{item}", unpublish_port},
    Route{"POST", "/v1/sandboxes/{id}/tunnel", open_tunnel, true},
    Route{"GET", "/v1/sandboxes/{id}/fs/stat", stat_path, true},
    Route{"GET", "/v1/sandboxes/{id}/fs/list", list_folder, true},
    Route{"POST", "/v1/sandboxes/{id}/fs/mkdir", make_folder},
    Route{"POST", "/v1/sandboxes/{id}/fs/move", move_path},
    Route{"POST", "/v1/sandboxes/{id}/fs/remove", remove_path},
    Route{"GET", "/v1/sandboxes/{id}/fs/watch", watch_folder, true},
    Route{"GET", "/v1/sandboxes/{id}/files", get_file, true},
    Route{"PUT", "/v1/sandboxes/{id}/files", put_file, true},
    Route{"GET", "/v1/sandboxes/{id}/archive", get_archive, true},
    Route{"PUT", "/v1/sandboxes/{id}/archive", put_archive, true},
    Route{"GET", "/v1/sandboxes/{id}/diff", get_diff, true},
    Route{"POST", "/v1/sandboxes/{id}/refresh", refresh_sandbox},
    Route{"POST", "/v1/sandboxes/{id}/sync", sync_sandbox},
    Route{"POST", "/v1/sandboxes/{id}/hold", hold_sandbox},
    Route{"GET", "/v1/sandboxes/{id}/log", get_log, true},
    Route{"POST", "/v1/sandboxes/{id}/checkpoints", create_checkpoint},
    Route{"POST", "/v1/sandboxes/{id}/fork", fork_sandbox},
    Route{"POST", "/v1/sandboxes/{id}/pause", pause_sandbox},
    Route{"POST", "/v1/sandboxes/{id}/resume", resume_sandbox},
    Route{"GET", "/v1/checkpoints", list_checkpoints},
    Route{"GET", "/v1/checkpoints/{item}", inspect_checkpoint},
    Route{"DELETE", "/v1/checkpoints/{item}", remove_checkpoint},
    Route{"POST", "/v1/pieces", find_missing_pieces},
    Route{"PUT", "/v1/pieces", put_pieces},
    Route{"GET", "/v1/pieces/{item}", get_piece},
    Route{"GET", "/v1/contexts/{item}", find_context},
    Route{"PUT", "/v1/contexts/{item}", put_context},
    Route{"POST", "/v1/builds", build_image},
    Route{"GET", "/v1/changes", list_changes},
    Route{"GET", "/v1/changes/{id}", inspect_changes},
    Route{"GET", "/v1/changes/{id}/{item}", get_changes, true},
    Route{"DELETE", "/v1/changes/{id}", drop_changes},
    Route{"PUT", "/v1/sandboxes/{id}/disks/{item}", update_sent_disk, true},
    Route{"POST", "/v1/commands/{id}/stdin", feed_command, true},
    Route{"POST", "/v1/commands/{id}/cancel", cancel_command},
    Route{"POST", "/v1/commands/{id}/resize", resize_command},
    Route{"GET", "/metrics", get_metrics},
};

// Whether the path fits the pattern. If so, the call gets what stands for {id} and {item}.
bool match(std::string_view pattern, std::string_view path, Call& call) {
  const auto wanted = split(pattern, '/');
  const auto given = split(path, '/');
  const auto fits = [](std::string_view want, std::string_view part) {
    return want == part || want.starts_with('{');
  };
  if (!std::ranges::equal(wanted, given, fits)) return false;
  for (std::size_t at = 0; at < wanted.size(); ++at) {
    if (wanted[at].starts_with('{'))
      (wanted[at] == "{id}" ? call.id : call.item) = decode_component(given[at]).value_or("");
  }
  return true;
}

// `allowed` gets the methods that the path has, if the request's is not among them.
Result<> dispatch(Call call, std::vector<std::string>& allowed) {
  TRY(call.client.read_head());
  const HttpRequest& request = call.client.request();
  for (const Route& route : routes) {
    if (!match(route.path, request.path, call)) continue;
    if (route.method != (request.method == "HEAD" ? "GET" : request.method)) {
      allowed.emplace_back(route.method);
      if (route.method == "GET") allowed.emplace_back("HEAD");
      continue;
    }
    if (!route.takes_query && !request.query.empty())
      return fail(ErrorKind::invalid, "{} takes no query, but got '{}'", route.path, request.query);
    TRY(admit_tenant(call, route.path));
    (void)failpoint(owner_step);
    try {
      auto served = route.serve(call);
      wipe_stack();
      return served;
    } catch (const std::system_error& error) {
      return fail(ErrorKind::unavailable, "the pool cannot start another thread: {}", error.what());
    }
  }
  if (allowed.empty()) return fail(ErrorKind::not_found, "there is no route {}", request.path);
  return fail(ErrorKind::method_not_allowed, "{} takes {}", request.path, join(allowed, " or "));
}

}  // namespace

Result<> Call::answer(int status, const Json& body) const {
  (void)failpoint(owner_step);
  client.answer({status, dump_json(body) + "\n"});
  return {};
}

std::vector<std::shared_ptr<Session>> Call::sessions() const {
  auto all = pool.sessions();
  if (tenant) std::erase_if(all, [&](const auto& session) { return session->info().tenant != tenant->name; });
  return all;
}

void serve_request(Pool& pool, Connection& client) {
  std::vector<std::string> allowed;
  const auto served = dispatch({pool, client}, allowed);
  if (served) return;
  if (client.is_streaming()) return client.break_off();
  HttpResponse response = error_response(served.error());
  if (served.error().kind == ErrorKind::method_not_allowed)
    response.more_headers = fmt::format("Allow: {}\r\n", join(allowed, ", "));
  pool.metrics().count_refusal(response.status);
  client.answer(response);
}

}  // namespace mayfly::pool

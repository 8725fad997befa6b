// The routes of the pool's API, each as one row. The pool declares its handlers and dispatches from this
// table, a cluster places requests by it, and clients name a route by its constant. pool/openapi.json
// describes them.
#pragma once

#include <array>
#include <vector>

#include "lib/base/result.h"
#include "lib/http/url.h"

namespace mayfly::api {

// NAME, METHOD, PATH, Query, Access, Placement. The pool's handler is the function pool::NAME.
// clang-format off
#define MAYFLY_ROUTES(ROUTE) \
  ROUTE(run_once,            "POST",   "/v1/run", no_query, tenants, any_replica) \
  ROUTE(create_sandbox,      "POST",   "/v1/sandboxes", no_query, tenants, any_replica) \
  ROUTE(list_sandboxes,      "GET",    "/v1/sandboxes", query, always, every_replica) \
  ROUTE(inspect_sandbox,     "GET",    "/v1/sandboxes/{id}", no_query, always, with_sandbox) \
  ROUTE(update_sandbox,      "PATCH",  "/v1/sandboxes/{id}", no_query, tenants, with_sandbox) \
  ROUTE(destroy_sandbox,     "DELETE", "/v1/sandboxes/{id}", query, always, with_sandbox) \
  ROUTE(exec_command,        "POST",   "/v1/sandboxes/{id}/exec", no_query, tenants, with_sandbox) \
  ROUTE(run_last,            "POST",   "/v1/sandboxes/{id}/run", no_query, tenants, with_sandbox) \
  ROUTE(run_code,            "POST",   "/v1/sandboxes/{id}/code", no_query, tenants, with_sandbox) \
  ROUTE(list_contexts,       "GET",    "/v1/sandboxes/{id}/contexts", no_query, tenants, with_sandbox) \
  ROUTE(drop_context,        "DELETE", "/v1/sandboxes/{id}/contexts/{item}", no_query, always, with_sandbox) \
  ROUTE(list_commands,       "GET",    "/v1/sandboxes/{id}/commands", no_query, always, with_sandbox) \
  ROUTE(inspect_command,     "GET",    "/v1/sandboxes/{id}/commands/{item}", no_query, always, with_sandbox) \
  ROUTE(attach_command,      "GET",    "/v1/sandboxes/{id}/commands/{item}/output", query, tenants, with_sandbox) \
  ROUTE(signal_command,      "POST",   "/v1/sandboxes/{id}/commands/{item}/signal", no_query, always, with_sandbox) \
  ROUTE(list_ports,          "GET",    "/v1/sandboxes/{id}/ports", no_query, tenants, with_sandbox) \
  ROUTE(publish_port,        "POST",   "/v1/sandboxes/{id}/ports", no_query, owner, with_sandbox) \
  ROUTE(unpublish_port,      "DELETE", "/v1/sandboxes/{id}/ports/{item}", no_query, always, with_sandbox) \
  ROUTE(open_tunnel,         "POST",   "/v1/sandboxes/{id}/tunnel", query, tenants, with_sandbox) \
  ROUTE(stat_path,           "GET",    "/v1/sandboxes/{id}/fs/stat", query, tenants, with_sandbox) \
  ROUTE(list_folder,         "GET",    "/v1/sandboxes/{id}/fs/list", query, tenants, with_sandbox) \
  ROUTE(make_folder,         "POST",   "/v1/sandboxes/{id}/fs/mkdir", no_query, tenants, with_sandbox) \
  ROUTE(move_path,           "POST",   "/v1/sandboxes/{id}/fs/move", no_query, tenants, with_sandbox) \
  ROUTE(remove_path,         "POST",   "/v1/sandboxes/{id}/fs/remove", no_query, tenants, with_sandbox) \
  ROUTE(watch_folder,        "GET",    "/v1/sandboxes/{id}/fs/watch", query, tenants, with_sandbox) \
  ROUTE(get_file,            "GET",    "/v1/sandboxes/{id}/files", query, always, with_sandbox) \
  ROUTE(put_file,            "PUT",    "/v1/sandboxes/{id}/files", query, tenants, with_sandbox) \
  ROUTE(get_archive,         "GET",    "/v1/sandboxes/{id}/archive", query, always, with_sandbox) \
  ROUTE(put_archive,         "PUT",    "/v1/sandboxes/{id}/archive", query, tenants, with_sandbox) \
  ROUTE(get_diff,            "GET",    "/v1/sandboxes/{id}/diff", query, tenants, with_sandbox) \
  ROUTE(refresh_sandbox,     "POST",   "/v1/sandboxes/{id}/refresh", no_query, tenants, with_sandbox) \
  ROUTE(sync_sandbox,        "POST",   "/v1/sandboxes/{id}/sync", no_query, always, with_sandbox) \
  ROUTE(catch_up_sandbox,    "POST",   "/v1/sandboxes/{id}/catch-up", no_query, always, with_sandbox) \
  ROUTE(hold_sandbox,        "POST",   "/v1/sandboxes/{id}/hold", no_query, tenants, with_sandbox) \
  ROUTE(get_log,             "GET",    "/v1/sandboxes/{id}/log", query, always, with_sandbox) \
  ROUTE(get_logs,            "GET",    "/v1/logs", query, tenants, each_in_turn) \
  ROUTE(create_checkpoint,   "POST",   "/v1/sandboxes/{id}/checkpoints", no_query, tenants, with_sandbox) \
  ROUTE(fork_sandbox,        "POST",   "/v1/sandboxes/{id}/fork", no_query, tenants, with_sandbox) \
  ROUTE(pause_sandbox,       "POST",   "/v1/sandboxes/{id}/pause", no_query, tenants, with_sandbox) \
  ROUTE(resume_sandbox,      "POST",   "/v1/sandboxes/{id}/resume", no_query, tenants, with_sandbox) \
  ROUTE(list_checkpoints,    "GET",    "/v1/checkpoints", no_query, always, every_replica) \
  ROUTE(inspect_checkpoint,  "GET",    "/v1/checkpoints/{item}", no_query, always, with_checkpoint) \
  ROUTE(remove_checkpoint,   "DELETE", "/v1/checkpoints/{item}", no_query, always, with_checkpoint) \
  ROUTE(find_missing_pieces, "POST",   "/v1/pieces", no_query, tenants, every_replica) \
  ROUTE(put_pieces,          "PUT",    "/v1/pieces", no_query, tenants, here) \
  ROUTE(get_piece,           "GET",    "/v1/pieces/{item}", no_query, tenants, here) \
  ROUTE(find_context,        "GET",    "/v1/contexts/{item}", no_query, tenants, here) \
  ROUTE(put_context,         "PUT",    "/v1/contexts/{item}", no_query, tenants, here) \
  ROUTE(build_image,         "POST",   "/v1/builds", no_query, tenants, here) \
  ROUTE(list_changes,        "GET",    "/v1/changes", no_query, always, every_replica) \
  ROUTE(inspect_changes,     "GET",    "/v1/changes/{id}", no_query, always, with_changes) \
  ROUTE(get_changes,         "GET",    "/v1/changes/{id}/{item}", query, always, with_changes) \
  ROUTE(drop_changes,        "DELETE", "/v1/changes/{id}", no_query, always, with_changes) \
  ROUTE(update_sent_disk,    "PUT",    "/v1/sandboxes/{id}/disks/{item}", query, tenants, with_sandbox) \
  ROUTE(feed_command,        "POST",   "/v1/commands/{id}/stdin", query, always, with_command) \
  ROUTE(cancel_command,      "POST",   "/v1/commands/{id}/cancel", no_query, always, with_command) \
  ROUTE(resize_command,      "POST",   "/v1/commands/{id}/resize", no_query, tenants, with_command) \
  ROUTE(suggest_limits,      "GET",    "/v1/suggested-limits", no_query, tenants, here) \
  ROUTE(get_readiness,       "GET",    "/v1/ready", no_query, owner, here) \
  ROUTE(get_metrics,         "GET",    "/metrics", no_query, owner, here)
// clang-format on

enum class Query { no_query, query };

// Who may call a route, beside the pool's own user. Under /v1/sandboxes/{id} the pool checks that the sandbox
// is the tenant's own. Any other handler for tenants must itself keep to what is the caller's.
enum class Access {
  owner,    // only the pool's own user
  tenants,  // tenants too, each for what is its own
  always,   // the same, even for a tenant at a limit, which needs it to free something or to get its work out
};

// Which replica of a cluster answers.
enum class Placement {
  here,           // the one that got the request
  any_replica,    // the first that has room
  every_replica,  // all together
  each_in_turn,   // one after another, in one stream
  with_sandbox,   // the one that has what the path names
  with_command,
  with_checkpoint,
  with_changes,
};

struct Target;

struct Route {
  // With these in the places of the path's {id} and {item}, in the path's order.
  Target operator()(std::string_view first = "", std::string_view second = "") const;

  std::string_view method;
  std::string_view path;
  Query query;
  Access access;
  Placement placement;
};

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names
#define MAYFLY_ROUTE(name, method, path, query, access, placement) \
  inline constexpr Route name{method, path, Query::query, Access::access, Placement::placement};
MAYFLY_ROUTES(MAYFLY_ROUTE)
#undef MAYFLY_ROUTE

#define MAYFLY_ADDRESS(name, ...) &name,
inline constexpr std::array routes{MAYFLY_ROUTES(MAYFLY_ADDRESS)};
#undef MAYFLY_ADDRESS
// NOLINTEND(bugprone-macro-parentheses)

// A route, with what one request fills in.
struct Target {
  // HEAD stands for GET. Fails as `not_found` or as `method_not_allowed`.
  static Result<Target> parse(std::string_view method, std::string_view text);

  // Adds a parameter to the query.
  template <typename T>
  Target with(std::string_view name, const T& value) const {
    Target longer = *this;
    longer.query +=
        fmt::format("{}{}={}", query.empty() ? "" : "&", name, percent_encode(fmt::format("{}", value)));
    return longer;
  }

  bool is(const Route& other) const { return route == &other; }
  // The field of a list's answer that has its items.
  std::string list_key() const { return std::string(route->path.substr(route->path.rfind('/') + 1)); }
  // The path and the query, as a request has them.
  std::string text() const;

  const Route* route;
  std::string id;
  std::string item;
  std::string query;  // encoded
};

// The methods that a request's target may have, for an Allow field.
std::vector<std::string> methods_for(std::string_view text);

}  // namespace mayfly::api

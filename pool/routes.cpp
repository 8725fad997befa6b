#include "pool/routes.h"

#include <array>

#include "base/text.h"
#include "pool/refusal.h"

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
    Route{"GET", "/v1/sandboxes", list_sandboxes},
    Route{"GET", "/v1/sandboxes/{id}", inspect_sandbox},
    Route{"DELETE", "/v1/sandboxes/{id}", destroy_sandbox, true},
    Route{"POST", "/v1/sandboxes/{id}/exec", exec_command},
    Route{"GET", "/v1/sandboxes/{id}/files", get_file, true},
    Route{"PUT", "/v1/sandboxes/{id}/files", put_file, true},
    Route{"POST", "/v1/sandboxes/{id}/sync", sync_sandbox},
    Route{"POST", "/v1/sandboxes/{id}/hold", hold_sandbox},
    Route{"GET", "/v1/sandboxes/{id}/log", get_log, true},
    Route{"POST", "/v1/commands/{id}/stdin", feed_command, true},
    Route{"POST", "/v1/commands/{id}/cancel", cancel_command},
    Route{"POST", "/v1/commands/{id}/resize", resize_command},
    Route{"GET", "/metrics", get_metrics},
};

// What stands for {id}, if the path fits the pattern.
std::optional<std::string> match(std::string_view pattern, std::string_view path) {
  const auto wanted = split(pattern, '/');
  const auto given = split(path, '/');
  if (wanted.size() != given.size()) return std::nullopt;
  std::string id;
  for (std::size_t at = 0; at < wanted.size(); ++at) {
    if (wanted[at] == "{id}") {
      id = given[at];
    } else if (wanted[at] != given[at]) {
      return std::nullopt;
    }
  }
  return id;
}

// `allowed` gets the methods that the path has, if the request's is not among them.
Result<> dispatch(Call call, std::vector<std::string>& allowed) {
  TRY(call.client.read_head());
  const HttpRequest& request = call.client.request();
  for (const Route& route : routes) {
    const auto id = match(route.path, request.path);
    if (!id) continue;
    if (route.method != request.method) {
      allowed.emplace_back(route.method);
      continue;
    }
    if (!route.takes_query && !request.query.empty())
      return fail(ErrorKind::invalid, "{} takes no query, but got '{}'", route.path, request.query);
    call.id = *id;
    try {
      return route.serve(call);
    } catch (const std::system_error& error) {
      return fail(ErrorKind::unavailable, "the pool cannot start another thread: {}", error.what());
    }
  }
  if (allowed.empty()) return fail(ErrorKind::not_found, "there is no route {}", request.path);
  return fail(ErrorKind::method_not_allowed, "{} takes {}", request.path, join(allowed, " or "));
}

}  // namespace

void serve_request(Pool& pool, Commands& commands, Connection& client) {
  std::vector<std::string> allowed;
  const auto served = dispatch({pool, commands, client}, allowed);
  if (served) return;
  if (client.is_streaming()) return client.break_off();
  HttpResponse response = error_response(served.error());
  if (served.error().kind == ErrorKind::method_not_allowed)
    response.more_headers = fmt::format("Allow: {}\r\n", join(allowed, ", "));
  pool.metrics().count_refusal(response.status);
  client.answer(response);
}

}  // namespace mayfly::pool

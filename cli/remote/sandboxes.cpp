// The commands that keep a pool's sandboxes: `create`, `update`, `port`, `sync`, `refresh`, `ls` and `rm`.

#include <unistd.h>

#include <nlohmann/json.hpp>

#include "base/error_kind.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/log_reader.h"
#include "cli/remote/body.h"
#include "cli/remote/client.h"
#include "cli/remote/near_ports.h"
#include "cli/remote/report.h"
#include "cli/remote/sent_mounts.h"
#include "cli/streams.h"

namespace mayfly::cli {
namespace {

Result<Json> write_back(const PoolClient& pool, const std::string& id, std::string_view method,
                        const char* route) {
  const auto mounts = SentMounts::find(pool, id);
  // Anyone may remove such a sandbox, since its changes wait on the server for the machine that sent its
  // mounts.
  const bool are_elsewhere = !mounts && mounts.error().kind == ErrorKind::conflict && method == "DELETE";
  if (!mounts && !are_elsewhere) return Failure(mounts.error());
  if (are_elsewhere) tell_user(mounts.error().message + "; `mayfly sync` there fetches its changes");
  const bool is_sent_sync = mounts && *mounts && std::string_view(route) == "/sync";
  auto answer = pool.call(method, sandbox_target(id, route), is_sent_sync ? (*mounts)->sync_request() : "");
  if (are_elsewhere || !*mounts || (!answer && answer.error().kind != ErrorKind::not_found)) return answer;
  return (*mounts)->write_back(answer.value_or(Json()), !answer || method == "DELETE");
}

// One sandbox's failure does not spare the others.
Result<int> write_back_each(Arguments& arguments, const Words& words, const char* method, const char* route) {
  ReportOptions common(arguments);
  const Words ids = TRY(arguments.parse(words, SIZE_MAX));
  if (ids.empty()) return fail("name a sandbox; `mayfly ls` lists them");
  int status = 0;
  for (const auto& id : ids) {
    const auto answer = write_back(common.pool, id, method, route);
    if (!answer) report("mayfly", answer.error());
    if (answer) TRY(common.show(*answer));
    if (!answer || field_text(*answer, "writeback") != "complete") status = failure_status;
  }
  return status;
}

Result<> publish_here(const ReportOptions& common, const std::string& sandbox, const PortSpec& asked) {
  const std::string id = field_text(TRY(common.pool.call("GET", sandbox_target(sandbox))), "id");
  NearPorts near = TRY(NearPorts::listen(common.pool, {asked}));
  TRY(near.leave_serving(id));
  const PortSpec& port = near.ports()[0];
  return common.show({{"address", port.address},
                      {"host_port", port.host_port},
                      {"guest_port", port.guest_port},
                      {"at", port.host_side()}},
                     port.host_side() + "\n");
}

Result<Json> refresh(const PoolClient& pool, const std::string& id, bool resets_git) {
  const auto mounts = TRY(SentMounts::find(pool, id));
  if (!mounts)
    return pool.call("POST", sandbox_target(id, "/refresh"), dump_json({{"reset_git", resets_git}}));
  const RefreshReport report = TRY(mounts->refresh({resets_git}));
  return Result<Json>(tl::in_place, Json{{"refresh", report.has_conflicts ? "conflict" : "complete"},
                                         {"changed", report.changed},
                                         {"notes", report.notes}});
}

std::string table_of(const std::vector<const Json*>& sandboxes) {
  const auto row = [](const auto&... cells) {
    return fmt::format("{:14}{:9}{:10}{:11}{:23} {}\n", cells...);
  };
  std::string table = row("ID", "STATE", "AGE", "REMAINING", "NAME", "IMAGE");
  for (const Json* sandbox : sandboxes) {
    const auto text = [&](const char* key) { return printable(field_text(*sandbox, key)); };
    const auto time = [&](const char* key) {
      return format_duration(Duration(field_count(*sandbox, key) / 1000 * 1000));
    };
    table += row(text("id"), text("state"), time("age_ms"), time("remaining_ms"),
                 text("name").empty() ? "-" : text("name"), text("image"));
  }
  return table;
}

}  // namespace

Result<int> create_command(const Words& words) {
  Arguments arguments(
      "mayfly create [OPTIONS]",
      "Start a sandbox in a pool and print its id. It lives until `mayfly rm`, or for --timeout.",
      "  id=$(mayfly create -v .:/work:rw -w /work --timeout 30m)\n"
      "  mayfly exec \"$id\" -- make test\n"
      "  mayfly rm \"$id\"\n");
  RunOptions options;
  options.settings.declare(arguments);
  ReportOptions common(arguments);
  TRY(arguments.parse(words, 0));
  const RunPlan plan = TRY(RunPlan::make({}, options, TRY(options.settings.assignments()), {}));
  Json body = TRY(sandbox_body(plan, common.pool));
  NearPorts ports = TRY(NearPorts::take_from(body, common.pool, plan.spec));
  if (common.pool.is_remote() && !plan.spec.workspace.mounts.empty()) body.erase("log");
  auto mounts = TRY(SentMounts::send(common.pool, plan.spec, body));
  const Json sandbox = TRY(common.pool.call("POST", "/v1/sandboxes", encode_body(std::move(body))));
  const std::string id = field_text(sandbox, "id");
  const auto shown = [&]() -> Result<> {
    if (mounts) TRY(mounts->adopt(id));
    mounts.reset();
    TRY(ports.leave_serving(id));
    const auto printed = common.show(sandbox, id + "\n");
    return printed ? printed : in_context("the sandbox's id", printed.error());
  }();
  if (shown) return 0;
  (void)common.pool.call("DELETE", sandbox_target(id));
  return Failure(shown.error());
}

Result<int> update_command(const Words& words) {
  Arguments arguments(
      "mayfly update [OPTIONS] ID",
      "Change a running sandbox's deadline or hosts. New rules hold at once, for open connections too.",
      "  mayfly update \"$id\" --timeout 1h --allow-host @npm:read\n"
      "  mayfly update \"$id\" --deny-host '*'\n");
  std::string timeout;
  std::map<std::string, Words> rules;
  arguments.option("--timeout", "DURATION", timeout, "End the sandbox this long from now");
  arguments.options("--allow-host", "HOST[:PORT]", rules["allow_hosts"],
                    "Allow this too, as for `mayfly run`");
  arguments.options("--allow-url", "'[METHOD,... ]URL[*]'", rules["allow_urls"],
                    "Allow only such requests at the URL's host");
  arguments.options("--deny-host", "HOST[:PORT]", rules["deny_hosts"],
                    "Shut a host, wildcard or @preset; * shuts all");
  ReportOptions common(arguments);
  const Words ids = TRY(arguments.parse(words, 1));
  if (ids.empty()) return fail("name a sandbox; `mayfly ls` lists them");
  Json body = rules;
  if (!timeout.empty()) body["timeout"] = timeout;
  TRY(common.show(TRY(common.pool.call("PATCH", sandbox_target(ids[0]), encode_body(std::move(body))))));
  return 0;
}

Result<int> port_command(const Words& words) {
  Arguments arguments(
      "mayfly port [OPTIONS] ID [[[ADDRESS:]HOST_PORT:]GUEST_PORT]",
      "Publish a TCP port of a sandbox, and print where. Unless one is given, it takes a free port of\n"
      "127.0.0.1. With only an id, list the published ports.",
      "  curl \"http://$(mayfly port \"$id\" 3000)/\"\n");
  std::string closed;
  arguments.option("--close", "HOST_PORT", closed, "Stop publishing this port");
  ReportOptions common(arguments);
  const Words operands = TRY(arguments.parse(words, 2));
  if (operands.empty()) return fail("name a sandbox; `mayfly ls` lists them");
  const std::string target = sandbox_target(operands[0], "/ports");
  if (!closed.empty())
    TRY(common.pool.call("DELETE", target + "/" + percent_encode(closed.substr(closed.rfind(':') + 1))));
  if (operands.size() == 2) {
    const bool picks = operands[1].find(':') == std::string::npos;
    const PortSpec port = TRY(PortSpec::parse((picks ? "0:" : "") + operands[1]));
    if (common.pool.is_remote()) return publish_here(common, operands[0], port).map([] { return 0; });
    const Json body{
        {"address", port.address}, {"host_port", port.host_port}, {"guest_port", port.guest_port}};
    const Json published = TRY(common.pool.call("POST", target, dump_json(body)));
    TRY(common.show(published, field_text(published, "at") + "\n"));
  } else if (closed.empty()) {
    const Json answer = TRY(common.pool.call("GET", target));
    std::string lines;
    for (const Json* port : JsonObject(answer).array("ports"))
      lines += fmt::format("{} -> {}\n", field_text(*port, "at"), field_text(*port, "guest_port"));
    TRY(common.show(answer.value("ports", Json()), lines));
  }
  return 0;
}

Result<int> sync_command(const Words& words) {
  Arguments arguments(
      "mayfly sync [OPTIONS] ID...",
      "Write the changes to sandboxes' :rw mounts back now. The status is 125 unless all were.",
      "  mayfly sync \"$id\" && git diff\n");
  return write_back_each(arguments, words, "POST", "/sync");
}

Result<int> refresh_command(const Words& words) {
  Arguments arguments(
      "mayfly refresh [OPTIONS] ID",
      "Bring the host's later edits and commits into a sandbox's mounts. What the task has changed\n"
      "stays. The status is 125 if both changed a path.",
      "  git pull && mayfly refresh \"$id\"\n");
  bool resets_git = false;
  arguments.flag("--reset-git", resets_git,
                 "Take the host's HEAD, branches and index, whatever the task did");
  ReportOptions common(arguments);
  const Words ids = TRY(arguments.parse(words, 1));
  if (ids.empty()) return fail("name a sandbox; `mayfly ls` lists them");
  const Json answer = TRY(refresh(common.pool, ids[0], resets_git));
  TRY(common.show(answer));
  return field_text(answer, "refresh") == "complete" ? 0 : failure_status;
}

Result<int> rm_command(const Words& words) {
  Arguments arguments(
      "mayfly rm [OPTIONS] ID...",
      "Stop sandboxes' commands, write their changes back and destroy them. The status is 125\n"
      "unless all changes came back.",
      "  mayfly rm $(mayfly ls -q)\n");
  return write_back_each(arguments, words, "DELETE", "");
}

Result<int> ls_command(const Words& words) {
  Arguments arguments("mayfly ls [OPTIONS]", "List a pool's sandboxes, oldest first.",
                      "  mayfly ls --json | jq -r '.[].log'\n");
  bool quiet = false;
  Words labels;
  arguments.flag("-q,--quiet", quiet, "Print only the ids");
  arguments.options("--label", "KEY[=VALUE]", labels, "Only those that have this label");
  ReportOptions common(arguments);
  TRY(arguments.parse(words, 0));
  for (std::string& label : labels) label = "label=" + percent_encode(label);
  const Json answer =
      TRY(common.pool.call("GET", "/v1/sandboxes" + (labels.empty() ? "" : "?" + join(labels, "&"))));
  if (!answer.contains("sandboxes")) return fail("the pool's answer has no sandboxes");
  warn_if_partial(answer);
  const auto sandboxes = JsonObject(answer).array("sandboxes");
  std::string ids;
  for (const Json* sandbox : sandboxes) ids += field_text(*sandbox, "id") + "\n";
  TRY(common.show(answer["sandboxes"], quiet ? ids : table_of(sandboxes)));
  return 0;
}

}  // namespace mayfly::cli

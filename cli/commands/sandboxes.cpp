// The commands that keep a pool's sandboxes: `create`, `update`, `port`, `sync`, `refresh`, `ls` and `rm`.

#include <unistd.h>

#include <nlohmann/json.hpp>

#include "cli/commands/commands.h"
#include "cli/commands/report.h"
#include "cli/log/reader.h"
#include "cli/remote/body.h"
#include "cli/remote/new_sandbox.h"
#include "cli/remote/port_forwards.h"
#include "cli/remote/sandbox_client.h"
#include "cli/streams.h"
#include "lib/api/requests.h"
#include "lib/base/error_kind.h"
#include "lib/base/text.h"
#include "workspace/outcome.h"

namespace mayfly::cli {
namespace {

// Goes on to the other sandboxes if one fails. `has_done` says whether an answer counts as a success.
Result<int> for_each_sandbox(Arguments& arguments, const Words& words,
                             const std::function<Result<Json>(SandboxClient&)>& act,
                             const std::function<bool(const Delivery&)>& has_done = &Delivery::is_success) {
  ReportOptions common(arguments);
  const Words ids = TRY(parse_with_sandbox(arguments, words, SIZE_MAX));
  int status = 0;
  for (const auto& id : ids) {
    const auto answer =
        SandboxClient::open(common.pool, id).and_then([&](const auto& sandbox) { return act(*sandbox); });
    if (!answer) report("mayfly", answer.error());
    if (answer) TRY(common.show(*answer));
    if (answer && answer->contains("log_error")) status = failure_status;
    if (!answer || !has_done(Delivery::in(*answer))) status = failure_status;
  }
  return status;
}

Result<> publish_here(const ReportOptions& common, const std::string& sandbox, const PortSpec& asked) {
  const std::string id = TRY(api::read<api::SandboxInfo>(common.pool.call(api::inspect_sandbox(sandbox)))).id;
  PortForwards forwards = TRY(PortForwards::listen(common.pool, {asked}));
  TRY(forwards.leave_serving(id));
  const PortSpec& port = forwards.ports()[0];
  return common.show(api::PortInfo{port.address, port.host_port, port.guest_port, port.host_side()},
                     port.host_side() + "\n");
}

std::string table_of(const api::SandboxList& list) {
  const auto row = [](const auto&... cells) {
    return fmt::format("{:14}{:9}{:10}{:11}{:23} {}\n", cells...);
  };
  std::string table = row("ID", "STATE", "AGE", "REMAINING", "NAME", "IMAGE");
  for (const auto& one : list.sandboxes) {
    table += row(printable(one.id), printable(one.state), in_whole_seconds(one.age_ms),
                 in_whole_seconds(one.remaining_ms), printable(one.name.value_or("-")), printable(one.image));
  }
  return table;
}

}  // namespace

Result<int> create_command(const Words& words) {
  Arguments arguments(
      "mayfly create [OPTIONS]",
      "Start a sandbox in a pool and print its id. It lives until `mayfly rm`, or for --timeout.\n"
      "Unless a pool is named, this starts your own, which ends once it is empty.",
      "  id=$(mayfly create -v .:/work:rw -w /work --timeout 30m)\n"
      "  mayfly exec \"$id\" -- make test\n"
      "  mayfly rm \"$id\"\n");
  RunOptions options;
  options.settings.declare(arguments);
  ReportOptions common(arguments);
  arguments.flag("--emulate", options.emulate, "Run on an emulated KVM host: slow, and no hardware boundary");
  TRY(arguments.parse(words, 0));
  const RunPlan plan = TRY(RunPlan::make({}, options, TRY(options.settings.assignments()), {}));
  TRY(common.pool.start_own_if_unnamed(options.emulate));
  TRY(create_sandbox(common.pool, plan, [&](const std::string& id, const Json& sandbox) {
    const auto printed = common.show(sandbox, id + "\n");
    return printed ? printed : in_context("the sandbox's id", printed.error());
  }));
  return 0;
}

Result<int> update_command(const Words& words) {
  Arguments arguments(
      "mayfly update [OPTIONS] ID",
      "Change a running sandbox's deadline, hosts or secrets. All holds at once, for open connections too.",
      "  mayfly update \"$id\" --timeout 1h --allow-host @npm:read\n"
      "  mayfly update \"$id\" --deny-host '*'\n");
  std::string timeout;
  api::Update update;
  arguments.option("--timeout", "DURATION", timeout, "End the sandbox this long from now");
  arguments.options("--allow-host", "HOST[:PORT]", update.allow_hosts, "Allow this too, as for `mayfly run`");
  arguments.options("--allow-url", "'[METHOD,... ]URL[*]'", update.allow_urls,
                    "Allow only such requests at the URL's host");
  arguments.options("--deny-host", "HOST[:PORT]", update.deny_hosts,
                    "Shut a host, wildcard or @preset; * shuts all");
  Words secrets;
  arguments.options("--secret", "NAME", secrets, "Give this secret your variable's present value");
  ReportOptions common(arguments);
  const std::string id = TRY(parse_sandbox(arguments, words));
  if (!timeout.empty()) update.timeout = {timeout};
  if (!secrets.empty()) update.secret_values.emplace();
  for (const auto& name : secrets) {
    if (name.find_first_of("=@") != std::string::npos)
      return fail("--secret: give only the name; the value comes from your environment, and the hosts stay");
    const auto value = environment_variable(name);
    if (!value) return with_hint(fail("the secret {} has no value", name), "export it before running mayfly");
    (*update.secret_values)[name] = *value;
  }
  TRY(common.show(TRY(common.pool.call(api::update_sandbox(id), encode_body(update)))));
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
  const Words operands = TRY(parse_with_sandbox(arguments, words, 2));

  common.pool = TRY(common.pool.for_sandbox(operands[0]));
  if (!closed.empty())
    TRY(common.pool.call(api::unpublish_port(operands[0], closed.substr(closed.rfind(':') + 1))));
  if (operands.size() == 2) {
    const bool picks = operands[1].find(':') == std::string::npos;
    const PortSpec port = TRY(PortSpec::parse((picks ? "0:" : "") + operands[1]));
    if (common.pool.is_remote()) return publish_here(common, operands[0], port).map([] { return 0; });
    const api::Publish body{{port.guest_port}, {port.host_port}, port.address};
    const Json published = TRY(common.pool.call(api::publish_port(operands[0]), dump_json(body)));
    TRY(common.show(published, TRY(api::read<api::PortInfo>(published)).at + "\n"));
  } else if (closed.empty()) {
    const auto list = TRY(api::read<api::PortList>(common.pool.call(api::list_ports(operands[0]))));
    std::string lines;
    for (const auto& port : list.ports) lines += fmt::format("{} -> {}\n", port.at, port.guest_port);
    TRY(common.show(list.ports, lines));
  }
  return 0;
}

Result<int> sync_command(const Words& words) {
  Arguments arguments(
      "mayfly sync [OPTIONS] ID...",
      "Write the changes to sandboxes' :rw mounts back now. The status is 125 unless all were.",
      "  mayfly sync \"$id\" && git diff\n");
  bool merges = false;
  arguments.flag("--merge", merges, "Combine what both sides have done to a text file or a git repository");
  return for_each_sandbox(arguments, words, [&](SandboxClient& sandbox) { return sandbox.sync(merges); });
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
  const std::string id = TRY(parse_sandbox(arguments, words));
  const Json answer = TRY(TRY(SandboxClient::open(common.pool, id))->refresh({resets_git}));
  TRY(common.show(answer));
  return field_text(answer, "refresh") == "complete" ? 0 : failure_status;
}

Result<int> rm_command(const Words& words) {
  Arguments arguments(
      "mayfly rm [OPTIONS] ID...",
      "Stop sandboxes' commands, write their changes back and destroy them. The status is 125\n"
      "unless all changes came back, or a copy's were kept. One whose changes cannot be made safe stays.",
      "  mayfly rm $(mayfly ls -q)\n");
  bool abandons = false;
  arguments.flag("--abandon", abandons, "Destroy it at once, with any changes that have not come back");
  return for_each_sandbox(
      arguments, words, [&](SandboxClient& sandbox) { return sandbox.remove(abandons); },
      [&](const Delivery& delivery) { return abandons || delivery.is_success(); });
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
  api::Target list = api::list_sandboxes();
  for (const std::string& label : labels) list = list.with("label", label);
  const Json answer = TRY(common.pool.call(list));
  if (!answer.contains("sandboxes")) return fail("the pool's answer has no sandboxes");
  const auto all = TRY(api::read<api::SandboxList>(answer));
  warn_if_partial(all.unreachable);
  std::string ids;
  for (const auto& sandbox : all.sandboxes) ids += sandbox.id + "\n";
  TRY(common.show(answer["sandboxes"], quiet ? ids : table_of(all)));
  if (quiet || !labels.empty() || !common.pool.is_remote()) return 0;
  const auto waiting =
      api::read<api::ChangesList>(common.pool.call(api::list_changes())).value_or(api::ChangesList());
  for (const auto& changes : waiting.changes) {
    const std::string& id = changes.sandbox;
    if (changes.taken && ids.find(id) == std::string::npos)
      tell_user(fmt::format("the sandbox {} has ended, and {}", id, how_to_fetch(id)));
  }
  return 0;
}

}  // namespace mayfly::cli

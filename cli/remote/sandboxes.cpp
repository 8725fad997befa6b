// The commands that keep a pool's sandboxes: `create`, `sync`, `ls` and `rm`.

#include <unistd.h>

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/log_reader.h"
#include "cli/remote/body.h"
#include "cli/remote/client.h"
#include "cli/streams.h"

namespace mayfly::cli {
namespace {

// What all of these commands take.
struct Common {
  explicit Common(Arguments& arguments) {
    arguments.flag("--json", json, "Print the pool's answer");
    pool.declare(arguments);
  }

  Result<> show(const Json& answer, const std::string& plain = "") const {
    for (const auto& note : notes_in(answer)) tell_user(note);
    return write_all(STDOUT_FILENO, json ? dump_json(answer) + "\n" : plain);
  }

  PoolClient pool;
  bool json = false;
};

// One sandbox's failure does not spare the others.
Result<int> write_back_each(Arguments& arguments, const Words& words, const char* method, const char* route) {
  Common common(arguments);
  const Words ids = TRY(arguments.parse(words, SIZE_MAX));
  if (ids.empty()) return fail("name a sandbox; `mayfly ls` lists them");
  int status = 0;
  for (const auto& id : ids) {
    const auto answer = common.pool.call(method, sandbox_target(id, route));
    if (!answer) report("mayfly", answer.error());
    if (answer) TRY(common.show(*answer));
    if (!answer || field_text(*answer, "writeback") != "complete") status = failure_status;
  }
  return status;
}

std::string table_of(const std::vector<const Json*>& sandboxes) {
  const auto row = [](const auto&... cells) { return fmt::format("{:14}{:9}{:10}{:11}{}\n", cells...); };
  std::string table = row("ID", "STATE", "AGE", "REMAINING", "IMAGE");
  for (const Json* sandbox : sandboxes) {
    const auto text = [&](const char* key) { return printable(field_text(*sandbox, key)); };
    const auto time = [&](const char* key) {
      return format_duration(Duration(field_count(*sandbox, key) / 1000 * 1000));
    };
    table += row(text("id"), text("state"), time("age_ms"), time("remaining_ms"), text("image"));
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
  Common common(arguments);
  TRY(arguments.parse(words, 0));
  const RunPlan plan = TRY(RunPlan::make({}, options, TRY(options.settings.assignments()), {}));
  const Json sandbox = TRY(common.pool.call("POST", "/v1/sandboxes", encode_body(TRY(sandbox_body(plan)))));
  const std::string id = field_text(sandbox, "id");
  const auto shown = common.show(sandbox, id + "\n");
  if (shown) return 0;
  (void)common.pool.call("DELETE", sandbox_target(id));
  return in_context("the sandbox's id", shown.error());
}

Result<int> sync_command(const Words& words) {
  Arguments arguments(
      "mayfly sync [OPTIONS] ID...",
      "Write the changes to sandboxes' :rw mounts back now. The status is 125 unless all were.",
      "  mayfly sync \"$id\" && git diff\n");
  return write_back_each(arguments, words, "POST", "/sync");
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
  arguments.flag("-q,--quiet", quiet, "Print only the ids");
  Common common(arguments);
  TRY(arguments.parse(words, 0));
  const Json answer = TRY(common.pool.call("GET", "/v1/sandboxes"));
  if (!answer.contains("sandboxes")) return fail("the pool's answer has no sandboxes");
  const auto sandboxes = JsonObject(answer).array("sandboxes");
  std::string ids;
  for (const Json* sandbox : sandboxes) ids += field_text(*sandbox, "id") + "\n";
  TRY(common.show(answer["sandboxes"], quiet ? ids : table_of(sandboxes)));
  return 0;
}

}  // namespace mayfly::cli

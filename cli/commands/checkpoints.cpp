// `checkpoint`, `fork`, `pause` and `resume`.

#include <nlohmann/json.hpp>

#include "cli/commands/commands.h"
#include "cli/commands/report.h"
#include "cli/remote/body.h"
#include "cli/remote/new_mounts.h"
#include "cli/remote/sandbox_client.h"
#include "lib/api/requests.h"
#include "lib/base/text.h"
#include "sandbox/checkpoint/description.h"

namespace mayfly::cli {
namespace {

using checkpoint::Kind;

// What every command that saves a sandbox takes.
struct SaveOptions {
  SaveOptions(Arguments& arguments, bool has_ttl) {
    if (has_ttl) arguments.option("--ttl", "DURATION", ttl, "Keep it for this long (default: 24h)");
    arguments.flag("--allow-plain-secrets", insists, "Save it even if that writes a --secret-plain to disk");
  }

  api::Save body() const { return {ttl.empty() ? std::nullopt : std::optional(api::Amount{ttl}), insists}; }

  std::string ttl;
  bool insists = false;
};

std::string table_of(const std::vector<api::CheckpointInfo>& checkpoints) {
  const auto row = [](const auto&... cells) {
    return fmt::format("{:18}{:14}{:10}{:11}{:11}{:23} {}\n", cells...);
  };
  std::string table = row("ID", "SANDBOX", "AGE", "REMAINING", "OWN SIZE", "NAME", "IMAGE");
  const auto cell = [](const std::string& text) { return text.empty() ? "-" : printable(text); };
  for (const auto& one : checkpoints) {
    const std::string name = cell(one.name.value_or(""));
    table += one.error ? row(cell(one.id), "-", "-", "-", "-", name, cell(*one.error))
                       : row(cell(one.id), cell(one.sandbox), in_whole_seconds(one.age_ms),
                             in_whole_seconds(one.expires_in_ms), format_size(one.own_bytes), name,
                             cell(one.image));
  }
  return table;
}

Result<int> list_checkpoints(const Words& words) {
  Arguments arguments("mayfly checkpoint ls [OPTIONS]",
                      "List the checkpoints, oldest first: a pool's, or else your own.",
                      "  mayfly checkpoint ls --json | jq -r '.[].expires'\n");
  bool quiet = false;
  arguments.flag("-q,--quiet", quiet, "Print only the ids");
  ReportOptions common(arguments);
  TRY(arguments.parse(words, 0));
  api::CheckpointList all;
  if (TRY(common.pool.is_chosen(false))) {
    all = TRY(api::read<api::CheckpointList>(common.pool.call(api::list_checkpoints())));
  } else {
    for (const auto& listing : checkpoint::Store(TRY(Home::open())).list(Kind::checkpoint))
      all.checkpoints.push_back(checkpoint::describe(listing));
  }
  warn_if_partial(all.unreachable);
  std::string ids;
  for (const auto& one : all.checkpoints) ids += printable(one.id) + "\n";
  TRY(common.show(all.checkpoints, quiet ? ids : table_of(all.checkpoints)));
  return 0;
}

// Goes on to the other checkpoints if one cannot be removed.
Result<int> remove_checkpoints(const Words& words) {
  Arguments arguments("mayfly checkpoint rm [OPTIONS] CHECKPOINT...",
                      "Remove checkpoints. Their copies, and later checkpoints of those, are not harmed.",
                      "  mayfly checkpoint rm $(mayfly checkpoint ls -q)\n");
  PoolClient pool;
  pool.declare(arguments);
  const Words refs = TRY(arguments.parse(words, SIZE_MAX));
  if (refs.empty()) return fail("name a checkpoint; `mayfly checkpoint ls` lists them");
  const auto remove = [&](const std::string& ref) -> Result<> {
    if (!TRY(pool.is_chosen(false))) {
      const checkpoint::Store store(TRY(Home::open()));
      const bool is_emulated = !store.find(Kind::checkpoint, ref);
      return (is_emulated ? store.seen_by(own_tenant) : store).remove(Kind::checkpoint, ref);
    }
    TRY(pool.call(api::remove_checkpoint(ref)));
    return {};
  };
  int status = 0;
  for (const auto& ref : refs) {
    const auto removed = remove(ref);
    if (!removed) report("mayfly", removed.error());
    if (!removed) status = failure_status;
  }
  return status;
}

}  // namespace

Result<int> checkpoint_command(const Words& words) {
  if (!words.empty() && (words[0] == "ls" || words[0] == "rm"))
    return (words[0] == "ls" ? list_checkpoints : remove_checkpoints)({words.begin() + 1, words.end()});
  Arguments arguments(
      "mayfly checkpoint [OPTIONS] ID",
      "Save a sandbox's memory, processes and disk, and print the checkpoint's id. The sandbox goes on.\n"
      "`mayfly checkpoint ls` lists checkpoints, and `mayfly checkpoint rm` removes them.",
      "  mayfly checkpoint --name prepared \"$id\"\n"
      "  mayfly run --from prepared -- pytest\n");
  std::string name;
  arguments.option("--name", "NAME", name, "A name that works wherever the checkpoint's id does");
  SaveOptions save(arguments, true);
  ReportOptions common(arguments);
  const std::string id = TRY(parse_sandbox(arguments, words));
  Json body =
      join_fields(save.body(), api::CheckpointName{name.empty() ? std::nullopt : std::optional(name)});
  const Json saved = TRY(common.pool.call(api::create_checkpoint(id), encode_body(std::move(body))));
  TRY(common.show(saved, TRY(api::read<api::CheckpointInfo>(saved)).id + "\n"));
  return 0;
}

Result<int> fork_command(const Words& words) {
  Arguments arguments(
      "mayfly fork [OPTIONS] ID",
      "Start copies of a running sandbox, and print their ids. They have its settings, but for those\n"
      "given here. Their changes to :rw mounts reach the source only by `mayfly sync`; others are kept.",
      "  for copy in $(mayfly fork -n 3 --timeout 5m \"$id\"); do mayfly exec \"$copy\" -- ./try; done\n");
  std::string count = "1";
  arguments.option("-n,--count", "N", count,
                   "How many (default: 1); with --name, they are NAME-1, NAME-2 and so on");
  SaveOptions save(arguments, false);
  RunOptions options;
  options.settings.declare_for_copy(arguments);
  ReportOptions common(arguments);
  const std::string id = TRY(parse_sandbox(arguments, words));
  const auto number = parse_number<std::uint64_t>(count);
  if (number.value_or(0) == 0) return fail("-n: '{}' is not a whole number above 0", count);
  const RunPlan plan = TRY(plan_changes(options));
  if (*number > 1 && !plan.spec.workspace.changes_to.empty())
    return fail("--changes-to: several copies would overwrite each other's changes in one folder");
  common.pool = TRY(common.pool.for_sandbox(id));
  Json body = TRY(settings_body(plan));
  auto mounts = TRY(NewMounts::prepare(common.pool, plan.spec, body, api::inspect_sandbox(id)));
  body = join_fields(body, api::Fork{{*number}, save.insists});
  const Json answer = TRY(common.pool.call(api::fork_sandbox(id), encode_body(std::move(body))));
  Words ids;
  const auto copies = TRY(api::read<api::Copies>(answer));
  for (const auto& copy : copies.sandboxes) ids.push_back(copy.id);
  Result<> shown;
  for (const auto& copy : ids) shown = shown.and_then([&] { return mounts->adopt(copy); });
  mounts.reset();
  if (shown) shown = common.show(answer, join(ids, "\n") + "\n");
  if (shown) return 0;
  for (const auto& copy : ids) (void)remove_sandbox(common.pool, copy);
  return in_context("the copies' ids", shown.error());
}

Result<int> pause_command(const Words& words) {
  Arguments arguments(
      "mayfly pause [OPTIONS] ID",
      "Write a sandbox's changes back, save it, and free its memory and CPU until `mayfly resume`.\n"
      "The status is 125 unless all changes came back.",
      "  mayfly pause --ttl 7d \"$id\"\n");
  SaveOptions save(arguments, true);
  ReportOptions common(arguments);
  const std::string id = TRY(parse_sandbox(arguments, words));
  const Json paused = TRY(TRY(SandboxClient::open(common.pool, id))->pause(encode_body(save.body())));
  TRY(common.show(paused));
  return Delivery::in(paused).is_success() ? 0 : failure_status;
}

Result<int> resume_command(const Words& words) {
  Arguments arguments(
      "mayfly resume [OPTIONS] ID",
      "Take up a paused sandbox under its id. It has the time that it had left, and its settings but\n"
      "for those given here. If the pool no longer has its secrets, give --secret again.",
      "  mayfly resume --timeout 1h \"$id\"\n");
  RunOptions options;
  options.settings.declare_for_copy(arguments);
  ReportOptions common(arguments);
  const std::string id = TRY(parse_sandbox(arguments, words));
  Json body = TRY(settings_body(TRY(plan_changes(options))));
  common.pool = TRY(common.pool.for_sandbox(id));
  TRY(common.show(TRY(common.pool.call(api::resume_sandbox(id), encode_body(std::move(body))))));
  return 0;
}

}  // namespace mayfly::cli

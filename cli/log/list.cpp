#include "cli/log/list.h"

#include "cli/log/lines.h"
#include "cli/streams.h"
#include "lib/base/text.h"
#include "workspace/file_log.h"

namespace mayfly::cli {
namespace {

std::uint64_t count_commands(const LoggedRun& run) {
  return std::max(run.commands_started, run.commands_ended);
}

std::string as_json(const LoggedRun& run) {
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  Json row{{"sandbox", run.id},
           {"log", or_null(run.log)},
           {"time", or_null(run.time)},
           {"name", or_null(run.name)},
           {"labels", run.labels},
           {"parent", or_null(run.parent)},
           {"command", run.command},
           {"first_command", run.first_command},
           {"commands", count_commands(run)},
           {"failed_commands", run.commands_failed},
           {"reason", or_null(run.reason)},
           {"exit_code", run.exit_code()}};
  for (const FactText& kind : fact_texts) {
    if (!run.matches[kind.fact].empty()) row["matches"][kind.key] = run.matches[kind.fact];
  }
  return dump_json(row);
}

std::string describe_commands(const LoggedRun& run) {
  if (!run.has_started && !run.mounts.empty()) return "(the rest of its log is on a server)";
  if (!run.command.empty()) return words_of(run.command);
  const std::uint64_t count = count_commands(run);
  if (count == 0) return "(kept; no commands)";
  return fmt::format("(kept; {} command{}{}) {}", count, count == 1 ? "" : "s",
                     run.commands_failed > 0 ? fmt::format(", {} failed", run.commands_failed) : "",
                     words_of(run.first_command));
}

std::string as_text(const LoggedRun& run) {
  const Json status = run.exit_code();
  std::string text = printable(fmt::format("{}  {:24}  {:9} {:>3}  {}{:.60}", run.id, run.time,
                                           run.reason.empty() ? "no end" : run.reason,
                                           status.is_null() ? "" : dump_json(status),
                                           run.name.empty() ? "" : run.name + ": ", describe_commands(run)));
  for (const FactText& kind : fact_texts) {
    if (!run.matches[kind.fact].empty())
      text += "\n" + printable(fmt::format("  {} {}", to_lower(kind.heading),
                                           workspace::name_some(run.matches[kind.fact])));
  }
  return text;
}

}  // namespace

Result<> list_runs(Batch& batch, bool as_json_array) {
  std::multimap<std::string, std::string> rows;  // by time
  TRY(batch.read({}, false, [&](const LoggedRun& run) {
    rows.emplace(run.time, as_json_array ? as_json(run) : as_text(run));
    return Result<>();
  }));
  if (as_json_array) TRY(print_line("["));
  std::size_t left = rows.size();
  for (const auto& [time, row] : rows) TRY(print_line(as_json_array && --left > 0 ? row + "," : row));
  return as_json_array ? print_line("]") : Result<>();
}

}  // namespace mayfly::cli

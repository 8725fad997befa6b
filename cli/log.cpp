// `mayfly log`: a boundary log for people.

#include <cstdio>
#include <nlohmann/json.hpp>

#include "base/files.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/log_reader.h"

namespace mayfly::cli {
namespace {

const Json& member(const Json& record, const char* key) {
  static const Json none;
  const auto field = record.find(key);
  return field == record.end() ? none : *field;
}

std::string words_of(const Json& list) {
  Words words;
  for (const Json& word : list)
    words.push_back(word.is_string() ? shell_quote(word.get<std::string>()) : dump_json(word));
  return join(words, " ");
}

std::string size_of(const Json& record, const char* key) { return format_size(field_count(record, key)); }

std::string duration_of(const Json& record, const char* key) {
  return format_duration(Duration(std::min<std::uint64_t>(field_count(record, key), INT64_MAX / 2)));
}

Words describe_start(const Json& record) {
  const Json& limits = member(record, "limits");
  Words lines{words_of(member(record, "command")),
              fmt::format("sandbox {}, image {}, from {}", field_text(record, "sandbox"),
                          field_text(record, "image"), field_text(record, "started_from")),
              fmt::format("limits: {} CPUs, {} memory, {} disk, {} processes, {}", field_text(limits, "cpus"),
                          size_of(limits, "memory"), size_of(limits, "disk"), field_text(limits, "pids"),
                          duration_of(limits, "timeout_ms"))};
  for (const Json& mount : member(record, "mounts")) {
    lines.push_back(fmt::format("mount: {} at {} ({})", field_text(mount, "host"), field_text(mount, "guest"),
                                field_text(mount, "mode")));
  }
  for (const char* key : {"allow_hosts", "secrets", "secrets_plain", "env", "confinement"}) {
    if (!member(record, key).empty())
      lines.push_back(fmt::format("{}: {}", key, words_of(member(record, key))));
  }
  return lines;
}

std::string describe_file(const Json& record) {
  const std::string change = field_text(record, "change");
  std::string text = (change.empty() ? "" : change + " ") + field_text(record, "path");
  const std::string hash = field_text(record, "sha256");
  if (!hash.empty()) text += fmt::format("  {}  sha256 {:.12}", size_of(record, "size"), hash);
  return text;
}

std::string describe_end(const Json& record) {
  const std::string error = field_text(record, "error");
  return fmt::format("{} with status {} after {}; write-back {}{}", field_text(record, "reason"),
                     field_text(record, "exit_code"), duration_of(record, "lifetime_ms"),
                     field_text(record, "writeback"), error.empty() ? "" : "; " + error);
}

Words describe(const Json& record) {
  const std::string event = field_text(record, "event");
  const auto text = [&](const char* key) { return field_text(record, key); };
  if (event == "start") return describe_start(record);
  if (event == "end") return {describe_end(record)};
  if (event == "file_in" || event == "file_out") return {describe_file(record)};
  if (event == "file_withheld")
    return {fmt::format("{} on the way {}: {}", text("path"), text("direction"), text("reason"))};
  if (event == "file_committed")
    return {fmt::format("{} in {}: {}", text("path"), text("commit"), text("reason"))};
  if (event == "exec")
    return {fmt::format("{} → {}", words_of(member(record, "command")), text("exit_code"))};
  if (event == "limit") return {fmt::format("{}, reported by the {}", text("limit"), text("reported_by"))};
  if (event == "secret_use")
    return {fmt::format("{} {} at {}", text("decision"), text("name"), text("host"))};
  if (event != "dns" && event != "connect") return {dump_json(record)};
  std::string line = fmt::format("{} {}", text("decision"), destination_of(record));
  if (!text("rule").empty()) line += fmt::format(" ({})", text("rule"));
  if (event == "connect" && text("decision") == "allow") {
    line += fmt::format(", {} out, {} in", size_of(record, "bytes_out"), size_of(record, "bytes_in"));
  }
  return {line};
}

void show(const Json& record) {
  std::string margin = fmt::format("{:24}  {:13}", field_text(record, "time"), field_text(record, "event"));
  for (const auto& line : describe(record)) {
    std::puts(printable(fmt::format("{:39}  {}", std::exchange(margin, ""), line)).c_str());
  }
}

Result<> list_runs(const Home& home, bool json) {
  Json runs = Json::array();
  for (const auto& path : stored_logs(home)) {
    Json run{{"sandbox", id_of_log(path)}, {"log", path}};
    TRY(read_log(path, true, [&](const Json& record) {
      const std::string event = field_text(record, "event");
      if (event == "start")
        run.update({{"time", member(record, "time")}, {"command", member(record, "command")}});
      if (event == "end")
        run.update({{"reason", member(record, "reason")}, {"exit_code", member(record, "exit_code")}});
    }));
    if (json) {
      runs.push_back(run);
      continue;
    }
    const std::string line = fmt::format("{}  {:24}  {:9} {:>3}  {:.60}", field_text(run, "sandbox"),
                                         field_text(run, "time"), field_text(run, "reason"),
                                         field_text(run, "exit_code"), words_of(member(run, "command")));
    std::puts(printable(line).c_str());
  }
  if (json) std::puts(dump_json(runs, 2).c_str());
  return {};
}

Result<std::string> find_log(const Home& home, const std::string& wanted) {
  if (wanted.find('/') != std::string::npos || exists(wanted)) return wanted;
  Words found = stored_logs(home);
  std::erase_if(found, [&](const std::string& path) { return !id_of_log(path).starts_with(wanted); });
  if (found.empty() && wanted.empty()) return fail("no run has been logged yet");
  if (found.empty())
    return with_hint(fail("'{}' is neither a file nor a sandbox's id", wanted), "try `mayfly log --list`");
  if (found.size() > 1 && !wanted.empty())
    return fail("{} sandboxes have ids that start with '{}'", found.size(), wanted);
  return found.back();
}

}  // namespace

Result<int> log_command(const Words& words) {
  Arguments arguments("mayfly log [OPTIONS] [ID|FILE]",
                      "Show what crossed a sandbox's boundary; by default the latest one's.",
                      "  mayfly log --list\n"
                      "  mayfly log --json | jq -r .event\n");
  bool json = false;
  bool list = false;
  arguments.flag("--json", json, "Print the records as JSON Lines, or the list as JSON");
  arguments.flag("--list", list, "List the logged runs instead");
  const Words operands = TRY(arguments.parse(words, 1));
  const Home home = TRY(Home::open());
  if (list) {
    TRY(list_runs(home, json));
    return 0;
  }
  const auto show_json = [](const Json& record) { std::puts(dump_json(record).c_str()); };
  TRY(read_log(TRY(find_log(home, operands.empty() ? "" : operands[0])), false, json ? +show_json : show));
  return 0;
}

}  // namespace mayfly::cli

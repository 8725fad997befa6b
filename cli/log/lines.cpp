#include "cli/log/lines.h"

#include <nlohmann/json.hpp>

#include "cli/log/reader.h"
#include "lib/base/text.h"
#include "lib/base/units.h"

namespace mayfly::cli {
namespace {

std::string size_of(const Json& record, const char* key) { return format_size(field_count(record, key)); }

std::string duration_of(const Json& record, const char* key) {
  return format_duration(Duration(std::min<std::uint64_t>(field_count(record, key), INT64_MAX / 2)));
}

std::string command_of(const Json& record, bool is_whole) {
  constexpr std::size_t most = 160;
  const std::string words = words_of(member(record, "command"));
  return is_whole || words.size() <= most ? words : fmt::format("{:.{}}…", words, most);
}

Words describe_start(const Json& record, bool is_whole) {
  const Json& limits = member(record, "limits");
  const Json& command = member(record, "command");
  Words lines{command.empty() ? "(kept for several commands)" : command_of(record, is_whole),
              fmt::format("sandbox {}, image {}, from {}", field_text(record, "sandbox"),
                          field_text(record, "image"), field_text(record, "started_from")),
              fmt::format("limits: {} CPUs, {} memory, {} disk, {} processes, {}", field_text(limits, "cpus"),
                          size_of(limits, "memory"), size_of(limits, "disk"), field_text(limits, "pids"),
                          duration_of(limits, "timeout_ms"))};
  if (record.contains("name")) lines.push_back("name: " + field_text(record, "name"));
  if (record.contains("parent")) lines.push_back("a copy of " + field_text(record, "parent"));
  if (record.contains("labels")) lines.push_back("labels: " + field_text(record, "labels"));
  for (const Json& mount : member(record, "mounts")) {
    lines.push_back(fmt::format("mount: {} at {} ({})", field_text(mount, "host"), field_text(mount, "guest"),
                                field_text(mount, "mode")));
  }
  for (const char* key : {"allow_hosts", "allow_urls", "deny_hosts", "allow_private", "allow_credentials",
                          "secrets", "secrets_plain", "env", "confinement"}) {
    if (!member(record, key).empty())
      lines.push_back(fmt::format("{}: {}", key, words_of(member(record, key))));
  }
  return lines;
}

std::string describe_file(const Json& record) {
  const std::string change = field_text(record, "change");
  std::string text = (change.empty() ? "" : change + " ") + path_of(record);
  const std::string hash = field_text(record, "sha256");
  if (!hash.empty()) text += fmt::format("  {}  sha256 {:.12}", size_of(record, "size"), hash);
  return text;
}

std::string describe_end(const Json& record) {
  const std::string error = field_text(record, "error"), folder = field_text(record, "changes_at");
  return fmt::format("{} with status {} after {}; write-back {}{}{}", field_text(record, "reason"),
                     field_text(record, "exit_code"), duration_of(record, "lifetime_ms"),
                     field_text(record, "writeback"), folder.empty() ? "" : ", in " + folder,
                     error.empty() ? "" : "; " + error);
}

std::string describe_streams(const Json& record) {
  std::string text;
  for (const char* name : {"stdin", "stdout", "stderr", "results", "answer"}) {
    const Json& stream = member(record, name);
    if (field_count(stream, "size") > 0)
      text +=
          fmt::format("; {} {}, sha256 {:.12}", name, size_of(stream, "size"), field_text(stream, "sha256"));
  }
  return text;
}

std::string describe_exec(const Json& record, bool is_whole) {
  std::string line = fmt::format("{} → {}", command_of(record, is_whole), field_text(record, "exit_code"));
  if (record.contains("duration_ms")) line += " after " + duration_of(record, "duration_ms");
  return line + describe_streams(record);
}

std::string describe_error(const Json& record) {
  return record.contains("error") ? ": " + field_text(record, "error") : "";
}

std::string describe_policy(const Json& record) {
  Words parts;
  if (record.contains("timeout_ms")) parts.push_back("ends in " + duration_of(record, "timeout_ms"));
  for (const char* key : {"allow_hosts", "allow_urls", "deny_hosts", "lifted", "secrets"}) {
    if (record.contains(key)) parts.push_back(fmt::format("{}: {}", key, words_of(member(record, key))));
  }
  return parts.empty() ? "the change failed" + describe_error(record) : join(parts, "; ");
}

}  // namespace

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

std::string describe_traffic(const Json& record, std::uint64_t count) {
  const auto text = [&](const char* key) { return field_text(record, key); };
  const std::string event = text("event");
  if (is_transfer(event))
    return fmt::format(
        "{}  {}{}", text("path"), size_of(record, "size"),
        count > 1 ? fmt::format(", {} times", count) : fmt::format("  sha256 {:.12}", text("sha256")));
  if (event == "inbound") {
    return fmt::format("port {} from {}, {} in, {} out{}{}", text("port"), text("peer"),
                       size_of(record, "bytes_in"), size_of(record, "bytes_out"),
                       count > 1 ? fmt::format(", {} times", count) : "", describe_error(record));
  }
  std::string line = text("decision") + " ";
  if (event == "secret_use") {
    line += fmt::format("{} at {}", text("name"), text("host"));
  } else if (event == "request") {
    line += fmt::format("{} {}{}", text("method"), destination_of(record), text("path"));
    if (!text("status").empty()) line += " → " + text("status");
  } else {
    line += destination_of(record);
  }
  if (!text("rule").empty()) line += fmt::format(" ({})", text("rule"));
  if (event == "connect" && text("decision") == "allow")
    line += fmt::format(", {} out, {} in", size_of(record, "bytes_out"), size_of(record, "bytes_in"));
  if (count > 1) line += fmt::format(", {} times", count);
  for (const char* key : {"reason", "error"}) {
    if (!text(key).empty()) line += ": " + text(key);
  }
  if (!text("allow_with").empty()) line += "; allow it with " + text("allow_with");
  return line;
}

std::string kind_of_read(const Json& record) {
  const bool is_inherited = member(record, "inherited") == true;
  if (member(record, "certain") == false)
    return is_inherited ? "that its parent may have read" : "that it may have read";
  return is_inherited ? "that its parent read" : "";
}

Words describe(const Json& record, bool is_whole) {
  const std::string event = field_text(record, "event");
  const auto text = [&](const char* key) { return field_text(record, key); };
  if (event == "start") return describe_start(record, is_whole);
  if (event == "end") return {describe_end(record)};
  if (event == "file_in" || event == "file_out" || event == "file_shown") return {describe_file(record)};
  if (event == "file_read") {
    const std::string kind = kind_of_read(record), path = path_of(record);
    return {kind.empty() ? path : path + (path.ends_with('/') ? "…  files " : "  a file ") + kind};
  }
  if (event == "mount_sent") return {fmt::format("{} at {}", text("host"), text("path"))};
  if (event == "disk_in") return {fmt::format("{}  sha256 {:.12}", text("path"), text("sha256"))};
  if (event == "writeback_resumed") return {fmt::format("{}: {}", text("path"), text("writeback"))};
  if (event == "checkpoint")
    return {fmt::format("{} {}, {}, stood still for {}", text("kind"), text("checkpoint_id"),
                        size_of(record, "own_bytes"), duration_of(record, "stood_still_ms"))};
  if (event == "file_withheld")
    return {fmt::format("{} on the way {}: {}", text("path"), text("direction"), text("reason"))};
  if (event == "file_committed")
    return {fmt::format("{} in {}: {}", text("path"), text("commit"), text("reason"))};
  if (event == "exec_start")
    return {fmt::format("{}, as {} in {}", command_of(record, is_whole), text("user"), text("workdir"))};
  if (event == "exec") return {describe_exec(record, is_whole)};
  if (event == "attach")
    return {fmt::format("{} from {}{}", text("command_id"), text("from"), describe_streams(record))};
  if (event == "policy") return {describe_policy(record)};
  if (event == "fs") {
    return {fmt::format("{} {}{}{}{}", text("action"), text("path"),
                        record.contains("target") ? " to " + text("target") : "", describe_streams(record),
                        describe_error(record))};
  }
  if (event == "limit") return {fmt::format("{}, reported by the {}", text("limit"), text("reported_by"))};
  return {is_connection(event) ? describe_traffic(record, 1) : dump_json(record)};
}

}  // namespace mayfly::cli

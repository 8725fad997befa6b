// The part of requests.h that reads queries.
#include <charconv>
#include <climits>

#include "lib/api/refusal.h"
#include "lib/base/text.h"
#include "pool/server/requests.h"

namespace mayfly::pool {
namespace {

using api::invalid;
using Values = std::map<std::string, std::string>;

// The parameters that may be `repeated` are left out; values_of() gives those.
Result<Values> parse_query(std::string_view query, const std::vector<std::string>& known,
                           std::initializer_list<std::string_view> repeated = {}) {
  Values values;
  const auto parameters = TRY(split_query(query));
  for (const auto& [name, value] : parameters) {
    if (std::ranges::count(known, name) == 0)
      return with_field(fail(ErrorKind::invalid, "unknown parameter '{}'; the nearest known one is '{}'",
                             name, nearest(name, known)),
                        name);
    if (std::ranges::count(repeated, name) == 0 && !values.emplace(name, value).second)
      return invalid(name, "it is given twice");
  }
  return values;
}

Result<bool> read_switch(const Values& values, const std::string& name, bool otherwise) {
  const auto found = values.find(name);
  if (found == values.end()) return otherwise;
  if (found->second != "true" && found->second != "false") return invalid(name, "expected true or false");
  return found->second == "true";
}

// With no such parameter, the least.
Result<std::uint64_t> read_number(const Values& values, const std::string& name, std::uint64_t least,
                                  std::uint64_t most) {
  const auto found = values.find(name);
  const auto number = found == values.end() ? least : parse_number<std::uint64_t>(found->second);
  if (!number || *number < least || *number > most)
    return invalid(name, fmt::format("expected a whole number from {} to {}", least, most));
  return *number;
}

Result<std::uint32_t> read_mode(const Values& values, std::uint32_t otherwise) {
  const auto found = values.find("mode");
  if (found == values.end()) return otherwise;
  std::uint32_t mode = 0;
  const char* end = found->second.data() + found->second.size();
  const auto read = std::from_chars(found->second.data(), end, mode, 8);
  if (read.ec != std::errc() || read.ptr != end || mode > 0777)
    return invalid("mode", "expected octal digits, up to 777");
  return mode;
}

Result<std::vector<std::string>> values_of(std::string_view query, std::string_view wanted) {
  std::vector<std::string> values;
  const auto parameters = TRY(split_query(query));
  for (const auto& [name, value] : parameters) {
    if (name == wanted) values.push_back(value);
  }
  return values;
}

}  // namespace

Result<FileRequest> parse_file_query(std::string_view query) {
  Values values = TRY(parse_query(query, {"path", "mode", "user"}));
  FileRequest file{.path = values["path"], .user = values["user"]};
  TRY(check_guest_path("path", file.path));
  file.mode = TRY(read_mode(values, file.mode));
  return file;
}

Result<DiffRequest> parse_diff_query(std::string_view query) {
  DiffRequest request{.paths = TRY(values_of(query, "path"))};
  for (const auto& path : request.paths) TRY(check_guest_path("path", path));
  const Values values = TRY(parse_query(query, {"path", "escape", "stat", "since_start"}, {"path"}));
  request.escapes = TRY(read_switch(values, "escape", false));
  request.lists_only = TRY(read_switch(values, "stat", false));
  request.since_start = TRY(read_switch(values, "since_start", false));
  return request;
}

Result<ArchiveQuery> parse_archive_query(std::string_view query, bool is_upload) {
  ArchiveQuery asked;
  asked.archive.exclude = TRY(values_of(query, "exclude"));
  asked.archive.include = TRY(values_of(query, "include"));
  Values values = TRY(parse_query(query, {"path", "exclude", "include", is_upload ? "mode" : "notes"},
                                  {"exclude", "include"}));
  asked.archive.path = values["path"];
  TRY(check_guest_path("path", asked.archive.path));
  asked.mode = TRY(read_mode(values, asked.mode));
  asked.has_notes = TRY(read_switch(values, "notes", false));
  return asked;
}

Result<bool> parse_switch_query(std::string_view query, const std::string& name) {
  return read_switch(TRY(parse_query(query, {name})), name, false);
}

Result<std::optional<std::uint64_t>> parse_serial_query(std::string_view query) {
  const Values values = TRY(parse_query(query, {"serial"}));
  if (values.empty()) return std::nullopt;
  return TRY(read_number(values, "serial", 0, UINT64_MAX));
}

Result<std::string> parse_update_id_query(std::string_view query) {
  Values values = TRY(parse_query(query, {"id"}));
  if (values["id"].size() > 64) return invalid("id", "expected at most 64 bytes");
  return values["id"];
}

Result<> check_guest_path(std::string_view field, const std::string& path) {
  if (path.empty() || path.size() >= PATH_MAX) return invalid(field, "expected 1 to 4095 bytes");
  return {};
}

Result<agent::FileRequest> parse_fs_query(agent::FileAction action, std::string_view query) {
  constexpr std::uint64_t max_depth = 128;
  std::vector<std::string> known{"path"};
  if (action == agent::FileAction::list) known.emplace_back("depth");
  if (action == agent::FileAction::watch) known.emplace_back("recursive");
  if (action == agent::FileAction::stat) known.emplace_back("follow");
  Values values = TRY(parse_query(query, known));
  agent::FileRequest request{.action = action, .path = values["path"]};
  TRY(check_guest_path("path", request.path));
  request.depth = static_cast<std::uint32_t>(TRY(read_number(values, "depth", 1, max_depth)));
  request.recursive = TRY(read_switch(values, "recursive", false));
  request.follows = TRY(read_switch(values, "follow", false));
  return request;
}

Result<agent::Attach> parse_attach_query(std::string_view query) {
  const Values values = TRY(parse_query(query, {"from", "follow"}));
  const std::uint64_t from = TRY(read_number(values, "from", 0, INT64_MAX));
  const bool follow = TRY(read_switch(values, "follow", true));
  return agent::Attach{.from = from, .follow = follow};
}

Result<std::uint16_t> parse_port_query(std::string_view query) {
  Values values = TRY(parse_query(query, {"port"}));
  values.try_emplace("port");
  return static_cast<std::uint16_t>(TRY(read_number(values, "port", 1, UINT16_MAX)));
}

Result<std::vector<std::string>> parse_label_query(std::string_view query) {
  TRY(parse_query(query, {"label"}, {"label"}));
  return values_of(query, "label");
}

Result<LogsQuery> parse_logs_query(std::string_view query) {
  Values values = TRY(parse_query(query, {"label", "since", "sandbox", "inputs"}, {"label"}));
  const bool has_inputs = TRY(read_switch(values, "inputs", true));
  LogsQuery asked{.has_inputs = has_inputs};
  asked.selection.labels = TRY(values_of(query, "label"));
  asked.selection.sandbox = values["sandbox"];
  if (values.contains("since"))
    asked.selection.set_since(TRY(api::blame_by_name("since", parse_duration(values["since"]))));
  return asked;
}

}  // namespace mayfly::pool

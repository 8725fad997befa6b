#include "cli/log_reader.h"

#include <nlohmann/json.hpp>

#include "base/files.h"
#include "base/text.h"
#include "cli/streams.h"
#include "sandbox/records.h"

namespace mayfly::cli {
namespace {

constexpr std::size_t max_line_size = 32 * MiB;
constexpr std::string_view log_suffix = ".jsonl";

Result<> for_each_line(const std::string& path, const std::function<Result<>(std::string_view)>& take) {
  const Fd file = TRY(open_file(path, O_RDONLY));
  std::string line;
  std::string chunk(64 * KiB, '\0');
  while (const std::size_t count = TRY(read_some(file.get(), chunk))) {
    const auto pieces = split({chunk.data(), count}, '\n');
    for (const auto& piece : pieces) {
      line += piece;
      if (&piece != &pieces.back()) TRY(take(std::exchange(line, {})));
    }
    if (line.size() > max_line_size) return fail("a line is over {}", format_size(max_line_size));
  }
  return take(line);
}

}  // namespace

std::vector<std::string> stored_logs(const Home& home) {
  std::vector<std::string> paths;
  for (const auto& name : list_directory(logs_folder(home)).value_or(std::vector<std::string>())) {
    if (name.ends_with(log_suffix)) paths.push_back(logs_folder(home) + "/" + name);
  }
  return paths;
}

std::string id_of_log(const std::string& path) {
  const std::string name = path.substr(0, path.size() - log_suffix.size());
  return name.substr(name.rfind('-') + 1);
}

Result<> read_log(const std::string& path, bool skip_files, const std::function<void(const Json&)>& take) {
  std::size_t number = 0;
  std::size_t damaged = 0;
  std::size_t first_damaged = 0;
  const auto read = for_each_line(path, [&](std::string_view line) -> Result<> {
    ++number;
    if (trim(line).empty() || (skip_files && line.find(R"("event":"file_)") != std::string::npos)) return {};
    const auto record = parse_json(line);
    if (!record || field_text(*record, "event").empty()) {
      if (damaged++ == 0) first_damaged = number;
    } else if (field_text(*record, "event") == "start" &&
               field_count(*record, "version") > log_format_version) {
      return fail("its format, {}, is newer than this Mayfly reads", field_count(*record, "version"));
    } else {
      take(*record);
    }
    return {};
  });
  if (!read) return read.error().errnum == ENOENT ? read : in_context(path, read.error());
  if (damaged > 0) {
    tell_user(fmt::format("warning: {}: passed over {} line(s) that hold no record, from line {}", path,
                          damaged, first_damaged));
  }
  return {};
}

std::string field_text(const Json& record, const char* key) {
  const auto field = record.find(key);
  if (field == record.end() || field->is_null()) return "";
  return field->is_string() ? field->get<std::string>() : dump_json(*field);
}

std::uint64_t field_count(const Json& record, const char* key) {
  const auto field = record.find(key);
  return field != record.end() && field->is_number_unsigned() ? field->get<std::uint64_t>() : 0;
}

std::string destination_of(const Json& record) {
  const std::string host = field_text(record, "host");
  const std::uint64_t port = field_count(record, "port");
  if (port == 0) return host;
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

}  // namespace mayfly::cli

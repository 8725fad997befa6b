#include "cli/log/reader.h"

#include <nlohmann/json.hpp>

#include "cli/streams.h"
#include "lib/base/files.h"
#include "lib/base/text.h"
#include "lib/log/log_manifests.h"
#include "sandbox/records.h"

namespace mayfly::cli {
namespace {

constexpr std::size_t max_line_size = 32 * MiB;

}  // namespace

RecordReader::RecordReader(std::string name, FileRecords files, TakeRecord take)
    : name_(std::move(name)), files_(files), take_(std::move(take)), lines_(max_line_size) {}

bool RecordReader::is_wanted(std::string_view line) const {
  using enum LogEvent;
  const auto holds = [&](LogEvent event) { return holds_event(line, event); };
  if (files_ == FileRecords::all) return true;
  return !holds(file_in) &&
         (files_ == FileRecords::without_inputs ||
          std::ranges::none_of(std::array{file_read, file_out, file_withheld, file_shown}, holds));
}

Result<> RecordReader::take_line(std::string_view line) {
  ++number_;
  if (!is_wanted(line)) return {};
  if (line.find(R"("event":"manifest")") == std::string::npos) return take_record(line);
  return TRY(LogManifests::for_log(name_)).expand(line, [this](std::string_view records) -> Result<> {
    for (const auto record : split_lines(records)) TRY(take_record(record));
    return {};
  });
}

Result<> RecordReader::take_record(std::string_view line) {
  if (trim(line).empty()) return {};
  const auto record = parse_json(line);
  const std::string event = record ? field_text(*record, "event") : "";
  if (event.empty()) {
    if (damaged_++ == 0) first_damaged_ = number_;
    return {};
  }
  const std::uint64_t version = event == "start" ? field_count(*record, "version") : 0;
  if (version > log_format_version)
    return fail("{}: its format, {}, is newer than this Mayfly reads", name_, version);
  if (event == "manifest" && !std::exchange(lacks_records_, true))
    tell_user(fmt::format("warning: {}: some records of files are missing: {}", name_,
                          field_text(*record, "error")));
  return take_(*record);
}

Result<> RecordReader::feed(std::string_view bytes) {
  Result<> taken;
  const auto split = lines_.feed(bytes, [&](std::string_view line) { return taken = take_line(line); });
  if (taken && !split) return fail("{}: a line is over {}", name_, format_size(max_line_size));
  return taken;
}

Result<> RecordReader::feed_rest_of(int file) {
  std::array<char, 64 * KiB> chunk;
  for (;;) {
    const auto count = read_some(file, chunk);
    if (!count) return in_context(name_, count.error());
    if (*count == 0) return {};
    TRY(feed({chunk.data(), *count}));
  }
}

Result<> RecordReader::finish() {
  TRY(feed("\n"));
  if (damaged_ > 0) {
    tell_user(fmt::format("warning: {}: passed over {} line(s) that hold no record, from line {}", name_,
                          damaged_, first_damaged_));
  }
  return {};
}

Result<> read_log(const std::string& path, FileRecords files, const TakeRecord& take) {
  const Fd file = TRY(open_file(path, O_RDONLY));
  RecordReader reader(path, files, take);
  TRY(reader.feed_rest_of(file.get()));
  return reader.finish();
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

std::string path_of(const Json& record) {
  const auto bytes = record.contains("path_hex") ? from_hex(field_text(record, "path_hex")) : std::nullopt;
  return bytes ? printable(*bytes) : field_text(record, "path");
}

std::string destination_of(const Json& record) {
  const std::string host = field_text(record, "host");
  const std::uint64_t port = field_count(record, "port");
  if (port == 0 || field_text(record, "event") == "dns") return host;
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

}  // namespace mayfly::cli

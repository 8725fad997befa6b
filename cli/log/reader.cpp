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

RecordReader::RecordReader(std::string name, bool skip_files, TakeRecord take)
    : name_(std::move(name)), skip_files_(skip_files), take_(std::move(take)), lines_(max_line_size) {}

Result<> RecordReader::take_line(std::string_view line) {
  ++number_;
  if (skip_files_ || line.find(R"("event":"manifest")") == std::string::npos) return take_record(line);
  return TRY(LogManifests::for_log(name_)).expand(line, [this](std::string_view records) -> Result<> {
    for (const auto record : split_lines(records)) TRY(take_record(record));
    return {};
  });
}

Result<> RecordReader::take_record(std::string_view line) {
  if (trim(line).empty() || (skip_files_ && line.find(R"("event":"file_)") != std::string::npos)) return {};
  const auto record = parse_json(line);
  if (!record || field_text(*record, "event").empty()) {
    if (damaged_++ == 0) first_damaged_ = number_;
    return {};
  }
  const std::uint64_t version = field_text(*record, "event") == "start" ? field_count(*record, "version") : 0;
  if (version > log_format_version)
    return fail("{}: its format, {}, is newer than this Mayfly reads", name_, version);
  if (field_text(*record, "event") == "manifest" && skip_files_) return {};
  if (field_text(*record, "event") == "manifest" && !std::exchange(lacks_records_, true))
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
  std::string chunk(64 * KiB, '\0');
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

Result<> read_log(const std::string& path, bool skip_files, const TakeRecord& take) {
  const Fd file = TRY(open_file(path, O_RDONLY));
  RecordReader reader(path, skip_files, take);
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

std::string destination_of(const Json& record) {
  const std::string host = field_text(record, "host");
  const std::uint64_t port = field_count(record, "port");
  if (port == 0) return host;
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

}  // namespace mayfly::cli

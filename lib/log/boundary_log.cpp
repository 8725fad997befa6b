#include "lib/log/boundary_log.h"

#include <unistd.h>

#include <nlohmann/json.hpp>

#include "lib/base/text.h"
#include "lib/base/units.h"

namespace mayfly {
namespace {

constexpr std::size_t max_waiting_bytes = 16 * MiB;

}  // namespace

std::string first_fields(std::string_view time, std::string_view sandbox, std::string_view event) {
  using InOrder = nlohmann::ordered_json;
  return InOrder{{"time", time}, {"sandbox", sandbox}, {"event", event}}.dump(
      -1, ' ', false, InOrder::error_handler_t::replace);
}

// The first `event` of a line is the record's own, and a label that has that key comes later.
bool holds_event(std::string_view line, LogEvent event) {
  const auto value_of = [&](std::string_view key) {
    const std::size_t at = line.find(key);
    const std::string_view rest = at == std::string_view::npos ? "" : line.substr(at + key.size());
    return rest.substr(0, rest.find('"'));
  };
  const std::string_view own = value_of(R"("event":")");
  return (own == name_of(LogEvent::manifest) ? value_of(R"("of":")") : own) == name_of(event);
}

// The objects are joined as text, since a mount may have a million records.
std::string complete_records(std::string_view start, std::string_view lines) {
  start.remove_suffix(1);
  std::string records;
  for (const auto object : split_lines(lines)) {
    if (!object.empty())
      records.append(start).append(object == "{}" ? "" : ",").append(object.substr(1)) += '\n';
  }
  return records;
}

Result<std::unique_ptr<BoundaryLog>> BoundaryLog::open(const std::string& path, std::string sandbox) {
  auto log = std::make_unique<BoundaryLog>();
  log->file_ = TRY(open_file(path, O_WRONLY | O_CREAT | O_APPEND));
  log->path_ = path;
  log->sandbox_ = std::move(sandbox);
  return log;
}

std::string BoundaryLog::line_start(LogEvent event) const {
  return first_fields(format_time(unix_time_ms()), sandbox_, name_of(event));
}

std::string BoundaryLog::record(LogEvent event, const Json& fields) {
  std::string line = complete_records(line_start(event), dump_json(fields));
  append(line);
  if (observer_) observer_(event, fields);
  return line;
}

void BoundaryLog::record_lines(LogEvent event, std::string_view lines) {
  const std::string start = line_start(event);
  while (!lines.empty()) {
    const std::string_view batch =
        lines.substr(0, std::min(lines.find('\n', 64 * KiB), lines.size() - 1) + 1);
    append(complete_records(start, batch));
    lines.remove_prefix(batch.size());
  }
}

Result<> BoundaryLog::record_ahead(LogEvent event, std::string_view lines) {
  const std::string batch = complete_records(line_start(event), lines);
  const std::lock_guard lock(mutex_);
  TRY(catch_up());
  TRY(write_whole(batch));
  // The change that follows is flushed, so a crash could otherwise keep it and lose its record. A pipe has
  // nothing to flush.
  (void)::fdatasync(file_.get());
  return {};
}

void BoundaryLog::append(std::string_view lines) {
  const std::lock_guard lock(mutex_);
  if (catch_up() && write_whole(lines)) return;
  has_gap_ |= waiting_.size() + lines.size() > max_waiting_bytes;
  if (!has_gap_) waiting_ += lines;
}

Result<> BoundaryLog::write_whole(std::string_view lines) const {
  if (lines.empty()) return {};
  const off_t whole = ::lseek(file_.get(), 0, SEEK_END);
  auto written = write_all(file_.get(), lines);
  if (written) return {};
  // A full disk may have taken half a line.
  if (whole >= 0 && ::ftruncate(file_.get(), whole) != 0) written.error().hint = "its last line may be cut";
  return in_context("the boundary log " + path_, written.error());
}

Result<> BoundaryLog::catch_up() {
  TRY(write_whole(waiting_));
  std::string().swap(waiting_);
  if (has_gap_)
    return fail("the boundary log {} could not be written for so long that it lacks records", path_);
  return {};
}

Result<> BoundaryLog::status() {
  const std::lock_guard lock(mutex_);
  return catch_up();
}

}  // namespace mayfly

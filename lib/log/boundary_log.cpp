#include "lib/log/boundary_log.h"

#include <unistd.h>

#include <array>
#include <ctime>

#include "lib/base/units.h"

namespace mayfly {
namespace {

constexpr std::size_t max_waiting_bytes = 16 * MiB;

std::string rfc3339_now() {
  timespec now{};
  ::clock_gettime(CLOCK_REALTIME, &now);
  tm utc{};
  ::gmtime_r(&now.tv_sec, &utc);
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%FT%T", &utc);
  return fmt::format("{}.{:03}Z", text.data(), now.tv_nsec / 1'000'000);
}

// Moves lines from the front of `lines` to the result, each behind `start`, until it has `enough` bytes.
std::string take_lines(std::string_view start, std::string_view& lines, std::size_t enough) {
  std::string batch;
  while (!lines.empty() && batch.size() < enough) {
    const auto line = lines.substr(0, lines.find('\n'));
    lines.remove_prefix(std::min(line.size() + 1, lines.size()));
    if (!line.empty()) batch.append(start).append(",").append(line.substr(1)).append("\n");
  }
  return batch;
}

}  // namespace

Result<std::unique_ptr<BoundaryLog>> BoundaryLog::open(const std::string& path, std::string sandbox) {
  auto log = std::make_unique<BoundaryLog>();
  log->file_ = TRY(open_file(path, O_WRONLY | O_CREAT | O_APPEND));
  log->path_ = path;
  log->sandbox_ = std::move(sandbox);
  return log;
}

std::string BoundaryLog::line_start(LogEvent event) const {
  return fmt::format(R"({{"time":"{}","sandbox":"{}","event":"{}")", rfc3339_now(), sandbox_, name_of(event));
}

std::string BoundaryLog::record(LogEvent event, const Json& fields) {
  const std::string object = dump_json(fields);
  std::string line = line_start(event) + (object == "{}" ? "" : ",") + object.substr(1) + "\n";
  append(line);
  if (observer_) observer_(event, fields);
  return line;
}

void BoundaryLog::record_lines(LogEvent event, std::string_view lines) {
  const std::string start = line_start(event);
  while (!lines.empty()) append(take_lines(start, lines, 64 * KiB));
}

Result<> BoundaryLog::record_ahead(LogEvent event, std::string_view lines) {
  const std::string batch = take_lines(line_start(event), lines, SIZE_MAX);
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

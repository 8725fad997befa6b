#include "sandbox/boundary_log.h"

#include <unistd.h>

#include <array>
#include <ctime>

#include "base/units.h"

namespace mayfly {
namespace {

std::string rfc3339_now() {
  timespec now{};
  ::clock_gettime(CLOCK_REALTIME, &now);
  tm utc{};
  ::gmtime_r(&now.tv_sec, &utc);
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%FT%T", &utc);
  return fmt::format("{}.{:03}Z", text.data(), now.tv_nsec / 1'000'000);
}

}  // namespace

Result<std::unique_ptr<BoundaryLog>> BoundaryLog::open(const std::string& path, std::string sandbox) {
  auto log = std::make_unique<BoundaryLog>();
  log->file_ = TRY(open_file(path, O_WRONLY | O_CREAT | O_APPEND));
  log->path_ = path;
  log->sandbox_ = std::move(sandbox);
  return log;
}

std::string BoundaryLog::line_start(std::string_view event) const {
  return fmt::format(R"({{"time":"{}","sandbox":"{}","event":"{}")", rfc3339_now(), sandbox_, event);
}

std::string BoundaryLog::record(std::string_view event, const Json& fields) {
  const std::string object = dump_json(fields);
  std::string line = line_start(event) + (object == "{}" ? "" : ",") + object.substr(1) + "\n";
  append(line);
  if (observer_) observer_(event, fields);
  return line;
}

void BoundaryLog::record_lines(std::string_view event, std::string_view lines) {
  const std::string start = line_start(event) + ",";
  std::string batch;
  while (!lines.empty()) {
    const auto line = lines.substr(0, lines.find('\n'));
    lines.remove_prefix(std::min(line.size() + 1, lines.size()));
    if (!line.empty()) batch.append(start).append(line.substr(1)).append("\n");
    if (batch.size() >= 64 * KiB || lines.empty()) {
      append(batch);
      batch.clear();
    }
  }
}

void BoundaryLog::append(std::string_view lines) {
  const std::lock_guard lock(mutex_);
  if (!status_) return;
  const off_t whole = ::lseek(file_.get(), 0, SEEK_END);
  if (auto written = write_all(file_.get(), lines); !written) {
    status_ = in_context("the boundary log " + path_, written.error());
    // A full disk may have taken half a line.
    if (whole >= 0 && ::ftruncate(file_.get(), whole) != 0) status_.error().hint = "its last line may be cut";
  }
}

Result<> BoundaryLog::status() const {
  const std::lock_guard lock(mutex_);
  return status_;
}

}  // namespace mayfly

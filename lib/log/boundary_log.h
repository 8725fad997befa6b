// The boundary log: one JSON line for each thing that crosses between a sandbox and its host.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "lib/base/fd.h"
#include "lib/base/json.h"
#include "lib/log/events.h"

namespace mayfly {

inline constexpr int log_format_version = 1;

// The fields with which every record starts, in this order, as a JSON object.
std::string first_fields(std::string_view time, std::string_view sandbox, std::string_view event);

// Whether the line is a record of this event, or a `manifest` that stands for such records. It is not parsed.
bool holds_event(std::string_view line, LogEvent event);

// Each line of `lines` is a JSON object. Returns them with the fields of `start` in front of their own.
std::string complete_records(std::string_view start, std::string_view lines);

// Any thread may write. Every write is of whole lines, so a killed run leaves a valid log. Records that
// cannot be written wait in memory, in their order, until the disk takes them.
class BoundaryLog {
 public:
  // Appends to the file if it exists.
  static Result<std::unique_ptr<BoundaryLog>> open(const std::string& path, std::string sandbox);

  // Writes `fields`, a JSON object, behind `time`, `sandbox` and `event`. Returns the line.
  std::string record(LogEvent event, const Json& fields);

  // Many records of one event, cheaply: each line of `lines` is a JSON object.
  void record_lines(LogEvent event, std::string_view lines);

  // The same for what is yet to happen: the records are all in the file when this returns, or never will be.
  Result<> record_ahead(LogEvent event, std::string_view lines);

  // Told of each later record(), on its caller's thread. Set it before other threads write.
  using Observer = std::function<void(LogEvent event, const Json& fields)>;
  void observe(Observer observer) { observer_ = std::move(observer); }

  // Writes the records that wait, and fails if it cannot. Nothing may cross while it fails.
  Result<> status();

  const std::string& path() const { return path_; }

 private:
  std::string line_start(LogEvent event) const;
  void append(std::string_view lines);
  Result<> write_whole(std::string_view lines) const;
  Result<> catch_up();

  std::string path_;
  std::string sandbox_;
  Fd file_;
  Observer observer_;
  std::mutex mutex_;
  std::string waiting_;
  bool has_gap_ = false;
};

}  // namespace mayfly

// The records of a large mount's files, stored once for all the logs in the state folder.
//
// In place of those records, such a log has one whose event is `manifest`, and which lists segments. A
// segment is a file named by its SHA-256, with a JSON object on each line: a record without its time, sandbox
// and event. The lines decide where a segment ends, so after an edit the other segments are as they were.
#pragma once

#include <set>

#include "lib/base/locations.h"
#include "lib/log/boundary_log.h"
#include "lib/store/blob_folder.h"

namespace mayfly {

inline constexpr int log_manifest_version = 1;

class LogManifests {
 public:
  explicit LogManifests(const Home& home) : LogManifests(home.data + "/manifests") {}

  // Those of the state folder that the log is in, or else our own.
  static Result<LogManifests> for_log(const std::string& path);

  // As BoundaryLog::record_lines(), for a log that `mayfly gc` reads. Records that are few, or cannot be
  // stored here, go into the log itself.
  void record(BoundaryLog& log, LogEvent event, std::string_view lines) const;

  // Passes a line of a log on, with its newline, or else the records that it stands for. For a segment that
  // is missing or damaged, that is a `manifest` record with an `error`.
  using Take = std::function<Result<>(std::string_view lines)>;
  Result<> expand(std::string_view line, const Take& take) const;

  // While this is held, no log gains a reference.
  Result<Fd> lock_out_writers() const;

  // Adds the segments that the log needs. Returns the size of those that `needed` did not have yet.
  Result<std::uint64_t> add_needed(const std::string& log, std::set<std::string>& needed) const;

  // Spares also what was used since `since`. Returns the bytes freed.
  std::uint64_t sweep(const std::set<std::string>& needed, std::chrono::system_clock::time_point since) const;

 private:
  explicit LogManifests(std::string folder) : segments_(std::move(folder), Flush::yes) {}
  Result<std::vector<std::string>> store(std::string_view lines) const;

  BlobFolder segments_;
};

}  // namespace mayfly

// Finding boundary logs and reading their records.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "lib/base/json.h"
#include "lib/base/lines.h"
#include "lib/base/locations.h"
#include "lib/log/stored_logs.h"

namespace mayfly::cli {

using TakeRecord = std::function<Result<>(const Json& record)>;

// Which records of single files a reader wants. The others are not parsed, which is much quicker.
enum class FileRecords { all, without_inputs, none };

// Calls `take` for each record of a log that comes in chunks, holding one at a time. A line that is no record
// is passed over, and finish() reports it on stderr.
class RecordReader {
 public:
  // `name` is taken as the log's path, to find the manifests that hold records of files.
  RecordReader(std::string name, FileRecords files, TakeRecord take);

  Result<> feed(std::string_view bytes);
  Result<> feed_rest_of(int file);
  Result<> finish();

 private:
  bool is_wanted(std::string_view line) const;
  Result<> take_line(std::string_view line);
  Result<> take_record(std::string_view line);

  std::string name_;
  FileRecords files_;
  TakeRecord take_;
  LineSplitter lines_;
  std::size_t number_ = 0;
  std::size_t damaged_ = 0;
  std::size_t first_damaged_ = 0;
  bool lacks_records_ = false;
};

Result<> read_log(const std::string& path, FileRecords files, const TakeRecord& take);

// Whether records of this event have a host and a decision.
inline bool is_traffic(std::string_view event) {
  return event == "dns" || event == "connect" || event == "request" || event == "secret_use";
}

// A field as text to show, not yet escaped; empty if it is missing.
std::string field_text(const Json& record, const char* key);

// A field as a count; 0 if it is missing or is not a count.
std::uint64_t field_count(const Json& record, const char* key);

// The `path` of a file's record. Bytes that are not UTF-8 become \xNN, so that two such names stay apart.
std::string path_of(const Json& record);

// HOST or HOST:PORT, of a `dns`, `connect` or `request` record. A lookup has no port.
std::string destination_of(const Json& record);

}  // namespace mayfly::cli

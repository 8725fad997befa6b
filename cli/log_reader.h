// Finding boundary logs and reading their records.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/json.h"
#include "base/locations.h"

namespace mayfly::cli {

// The logs in the state folder, oldest first.
std::vector<std::string> stored_logs(const Home& home);

// The sandbox's id, from a stored log's name.
std::string id_of_log(const std::string& path);

// Calls `take` for each record, holding one at a time. A line that is no record is reported on stderr
// and passed over. With `skip_files`, the records of single files are not parsed, which is much quicker.
Result<> read_log(const std::string& path, bool skip_files, const std::function<void(const Json&)>& take);

// A field as text to show, not yet escaped; empty if it is missing.
std::string field_text(const Json& record, const char* key);

// A field as a count; 0 if it is missing or is none.
std::uint64_t field_count(const Json& record, const char* key);

// HOST or HOST:PORT, of a `dns` or `connect` record.
std::string destination_of(const Json& record);

}  // namespace mayfly::cli

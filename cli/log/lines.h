// One record of a boundary log, in words. Nothing here is escaped for a terminal yet.
#pragma once

#include "cli/log/reader.h"
#include "lib/base/json.h"
#include "lib/program/arguments.h"

namespace mayfly::cli {

// Null if it is missing.
const Json& member(const Json& record, const char* key);

// A JSON array as a shell would take it.
std::string words_of(const Json& list);

// Without its time and event. Only a `start` takes more than one line. A long command is cut, unless
// `is_whole`.
Words describe(const Json& record, bool is_whole = false);

// What sets a `file_read` apart from a plain one, if anything does.
std::string kind_of_read(const Json& record);

// One line for `count` similar network records. `record` holds their totals.
std::string describe_traffic(const Json& record, std::uint64_t count);

// Whether records of this event count the bytes of a remote client's mount.
inline bool is_transfer(std::string_view event) { return event == "changes_out" || event == "update_in"; }

// Whether describe_traffic() takes records of this event.
inline bool is_connection(std::string_view event) {
  return is_traffic(event) || event == "inbound" || is_transfer(event);
}

}  // namespace mayfly::cli

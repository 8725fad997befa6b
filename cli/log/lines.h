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

// Without its time and event. Only a `start` takes more than one line.
Words describe(const Json& record);

// One line for `count` similar network records. `record` holds their totals.
std::string describe_traffic(const Json& record, std::uint64_t count);

// Whether describe_traffic() takes records of this event.
inline bool is_connection(std::string_view event) { return is_traffic(event) || event == "inbound"; }

}  // namespace mayfly::cli

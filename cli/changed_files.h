// The files that a diff lists in place of a patch, for `mayfly diff --stat` and for the MCP server.
#pragma once

#include "lib/base/json.h"

namespace mayfly::cli {

// From the lines that a diff with `lists_only` gives, to an array of their objects.
Result<Json> parse_changed_files(std::string_view lines);

// A line for each, which is safe to print.
std::string describe_changed_files(const Json& files);

}  // namespace mayfly::cli

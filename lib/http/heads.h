// The heads of the messages that Mayfly sends. Beast writes them, and only heads.cpp includes its writer.
#pragma once

#include "lib/http/reader.h"

namespace mayfly {

// A line break or a NUL in a value is left out, so that no user's or guest's text can start a field of its
// own.
std::string request_head(std::string_view method, std::string_view target,
                         const std::vector<HttpField>& fields);
std::string response_head(int status, const std::vector<HttpField>& fields);

}  // namespace mayfly

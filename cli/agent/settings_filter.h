// Makes the guest's version of one of the user's settings files. It makes no system call.
#pragma once

#include "cli/agent/profile.h"

namespace mayfly::cli {

// Stands where a token was.
inline constexpr std::string_view withheld_mark = "WITHHELD";

// JSON, which may have comments, or TOML if the path ends in .toml.
Result<Json> parse_settings(const std::string& path, std::string_view bytes);
std::string format_settings(const std::string& path, const Json& settings);

// The members that these keys name. A key is a path with dots, in which `*` stands for any one name.
Json select_keys(const Json& settings, const Words& keys);

// Overwrites what looks like a token in any string: a password in a URL, a long random word, and the value
// after a name or a flag such as API_KEY= or --token. Returns whether it found any.
bool mask_tokens(Json& settings);

}  // namespace mayfly::cli

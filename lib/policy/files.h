// Policy files and env files, read as assignments to settings.
#pragma once

#include <vector>

#include "lib/base/json.h"
#include "lib/policy/settings.h"

namespace mayfly {

inline constexpr int policy_format_version = 1;

// Reads the settings' keys. Faults stay in `policy`, so that a caller can read keys of its own
// before it calls finish(). `origin` goes in front of each key in later errors.
std::vector<Assignment> read_policy(JsonObject& policy, const std::string& origin);

// The same for a few of the settings.
std::vector<Assignment> read_settings(JsonObject& object, std::initializer_list<const char*> keys);

std::vector<Assignment> read_settings(JsonObject& object, bool (*is_wanted)(const Setting&));

// A field that is no setting but is written like one: a number, or a text with a unit. A fault stays in
// `object`.
std::optional<std::uint64_t> read_size(JsonObject& object, const std::string& key);
std::optional<Duration> read_duration(JsonObject& object, const std::string& key);

// The JSON Schema of a setting's value.
Json schema_of(const Setting& setting);

Result<std::vector<Assignment>> read_policy_file(const std::string& path);
// The same for the bytes of that file.
Result<std::vector<Assignment>> parse_policy_file(const std::string& path, std::string_view bytes);

// Lines of NAME=VALUE or NAME, as `docker run --env-file` takes them.
Result<std::vector<Assignment>> read_env_file(const std::string& path);

// Lines for stderr about those of a file's values that a dotenv library would read otherwise.
std::vector<std::string> dotenv_warnings(const std::vector<Assignment>& variables);

}  // namespace mayfly

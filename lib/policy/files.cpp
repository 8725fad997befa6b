#include "lib/policy/files.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "lib/base/files.h"
#include "lib/base/text.h"

namespace mayfly {
namespace {

// Strings as they are, and numbers and booleans as JSON spells them.
std::optional<std::string> scalar_text(const Json& value) {
  if (value.is_number() || value.is_boolean()) return dump_json(value);
  const auto* text = value.get_ptr<const std::string*>();
  if (text == nullptr || text->find('\0') != std::string::npos) return std::nullopt;
  return *text;
}

std::vector<std::string> read_variables(JsonObject& policy, const Json& variables) {
  std::vector<std::string> entries;
  for (const auto& [name, value] : variables.get_ref<const Json::object_t&>()) {
    const auto text = scalar_text(value);
    if (name.find_first_of(std::string_view("=\0", 2)) != std::string::npos) {
      policy.refuse("env", fmt::format("'{}' is not a variable's name", name));
    } else if (!text && !value.is_null()) {
      policy.refuse("env." + name, "expected a string with no NUL, or null to copy the caller's value");
    }
    entries.push_back(text ? fmt::format("{}={}", name, *text) : name);
  }
  return entries;
}

std::vector<std::string> read_pairs(JsonObject& policy, const std::string& setting, const Json& pairs) {
  std::vector<std::string> entries;
  for (const auto& [key, value] : pairs.get_ref<const Json::object_t&>()) {
    const auto text = scalar_text(value);
    if (!text || key.find_first_of(std::string_view("=\0", 2)) != std::string::npos)
      policy.refuse(setting, "expected strings with no NUL, under keys with no =");
    entries.push_back(fmt::format("{}={}", key, text.value_or("")));
  }
  return entries;
}

std::vector<std::string> read_values(JsonObject& policy, const Setting& setting) {
  const std::string key = setting.key;
  const Json* value = policy.find(key);
  if (value == nullptr) return {};
  if (setting.is_flag()) return {policy.boolean(key).value_or(false) ? "true" : "false"};
  if (key == "env" && value->is_object()) return read_variables(policy, *value);
  if (setting.field.type == ValueType::map && value->is_object()) return read_pairs(policy, key, *value);
  if (setting.is_list() && value->is_array()) return policy.texts(key);
  if (const auto text = scalar_text(*value); text && !value->is_boolean()) return {*text};
  policy.refuse(key, fmt::format("expected {} of the form {}",
                                 setting.is_list() ? "an array of strings" : "a value", setting.value_name));
  return {};
}

void read_setting(JsonObject& object, const Setting& setting, const std::string& origin,
                  std::vector<Assignment>& assignments) {
  for (auto& value : read_values(object, setting))
    assignments.push_back({&setting, std::move(value), origin});
}

template <typename T>
std::optional<T> read_amount(JsonObject& object, const std::string& key,
                             Result<T> (*parse)(std::string_view)) {
  const Json* field = object.find(key);
  if (field == nullptr) return std::nullopt;
  const auto amount = parse(field->is_number() ? dump_json(*field) : object.text(key).value_or(""));
  if (amount) return *amount;
  object.refuse(key, amount.error().message);
  return std::nullopt;
}

Result<std::string> read_text_file(const std::string& path) {
  return decode_text_file(TRY(read_file(path, MiB)));
}

// What a dotenv library would strip from this line's value; null if there is nothing.
const char* dotenv_syntax_in(std::string_view line) {
  const std::size_t equals = line.find('=');
  if (equals == std::string_view::npos) return nullptr;
  const std::string_view value = line.substr(equals + 1);
  if (trim(value).find_first_of("\"'`") == 0) return "quotes";
  if (value.find(" #") != std::string_view::npos || value.find("\t#") != std::string_view::npos)
    return "# and what follows";
  return trim(value) == value ? nullptr : "spaces";
}

}  // namespace

std::vector<Assignment> read_policy(JsonObject& policy, const std::string& origin) {
  if (const auto version = policy.integer("version", 1); version > policy_format_version) {
    policy.refuse("version", fmt::format("{} is newer than this Mayfly reads", *version));
  }
  std::vector<Assignment> assignments;
  for (const Setting& setting : settings()) read_setting(policy, setting, origin + setting.key, assignments);
  return assignments;
}

std::vector<Assignment> read_settings(JsonObject& object, std::initializer_list<const char*> keys) {
  std::vector<Assignment> assignments;
  for (const char* key : keys) read_setting(object, setting_for(key), object.name_of(key), assignments);
  return assignments;
}

std::vector<Assignment> read_settings(JsonObject& object, bool (*is_wanted)(const Setting&)) {
  std::vector<Assignment> assignments;
  for (const Setting& setting : settings()) {
    if (is_wanted(setting)) read_setting(object, setting, object.name_of(setting.key), assignments);
  }
  return assignments;
}

std::optional<std::uint64_t> read_size(JsonObject& object, const std::string& key) {
  return read_amount(object, key, parse_size);
}

std::optional<Duration> read_duration(JsonObject& object, const std::string& key) {
  return read_amount(object, key, parse_duration);
}

Json schema_of(const Setting& setting) {
  std::string description =
      setting.is_flag() ? setting.help : fmt::format("{}: {}", setting.value_name, setting.help);
  if (setting.host_file != HostFile::none) description += ". The API takes only an absolute host path";
  if (setting.field.type == ValueType::duration) description += ". A number is seconds";
  if (setting.is_flag()) return {{"type", "boolean"}, {"description", description}};
  Json schema{{"type", "string"}, {"description", description}, {"examples", Json::array({setting.example})}};
  if (setting.is_list()) {
    schema["type"] = setting.field.type == ValueType::map ? Json::array({"object", "array"}) : Json("array");
    schema["items"] = {{"type", "string"}};
    schema["examples"] = Json::array({schema["examples"]});
  } else if (setting.field.type != ValueType::text) {
    const bool is_whole = setting.field.type == ValueType::integer || setting.field.type == ValueType::size;
    schema["type"] = Json::array({"string", is_whole ? "integer" : "number"});
  }
  return schema;
}

Result<std::vector<Assignment>> read_policy_file(const std::string& path) {
  return parse_policy_file(path, TRY(read_file(path, MiB)));
}

Result<std::vector<Assignment>> parse_policy_file(const std::string& path, std::string_view bytes) {
  const auto value = parse_json(decode_text_file(bytes));
  if (!value) return in_context(path, value.error());
  JsonObject policy(*value);
  auto assignments = read_policy(policy, "policy " + path + ": ");
  if (const auto read = policy.finish(); !read) return in_context(path, read.error());
  return assignments;
}

Result<std::vector<Assignment>> read_env_file(const std::string& path) {
  std::string text = TRY(read_text_file(path));
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  if (text.find('\0') != std::string::npos) return fail("{} is not text: it holds a NUL byte", path);
  std::vector<Assignment> assignments;
  std::size_t number = 0;
  for (auto line : split_lines(text)) {
    ++number;
    if (trim(line).empty() || trim(line).starts_with('#')) continue;
    if (trim(line).starts_with("export ")) line.remove_prefix(line.find("export ") + 7);
    line.remove_prefix(line.find_first_not_of(" \t"));
    if (line.find('=') == std::string_view::npos) line = trim(line);
    assignments.push_back({&setting_for("env"), std::string(line), fmt::format("{}, line {}", path, number)});
  }
  return assignments;
}

// A value may be a secret, so only its name is given.
std::vector<std::string> dotenv_warnings(const std::vector<Assignment>& variables) {
  constexpr std::size_t most = 5;
  std::vector<std::string> warnings;
  std::size_t count = 0;
  for (const auto& [setting, line, origin] : variables) {
    const char* part = dotenv_syntax_in(line);
    if (part == nullptr || ++count > most) continue;
    warnings.push_back(fmt::format("warning: {}: the value of {} is taken as written, with its {}", origin,
                                   variable_name(line), part));
  }
  if (count > most)
    warnings.push_back(fmt::format("warning: so are {} more values of that file", count - most));
  return warnings;
}

}  // namespace mayfly

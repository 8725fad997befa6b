#include "cli/agent/settings_filter.h"

#include <toml++/toml.h>

#include <algorithm>
#include <sstream>

#include "lib/base/text.h"

namespace mayfly::cli {
namespace {

constexpr auto npos = std::string_view::npos;
// A value ends at any of the first, and a word at any of the second.
constexpr const char* value_ends = " \t\r\n\"'`;&|()<>,";
constexpr const char* word_ends = " \t\r\n\"'`;&|()<>,=:?@/\\[]{}";
constexpr std::size_t least_random = 20;

void add_to_toml(const Json& value, const auto& add);

toml::table as_table(const Json& object) {
  toml::table table;
  for (const auto& member : object.items())
    add_to_toml(member.value(), [&](auto node) { table.insert(member.key(), std::move(node)); });
  return table;
}

toml::array as_array(const Json& items) {
  toml::array array;
  for (const Json& item : items) add_to_toml(item, [&](auto node) { array.push_back(std::move(node)); });
  return array;
}

void add_to_toml(const Json& value, const auto& add) {
  if (value.is_object()) add(as_table(value));
  if (value.is_array()) add(as_array(value));
  if (value.is_string()) add(value.get<std::string>());
  if (value.is_boolean()) add(value.get<bool>());
  if (value.is_number_integer()) add(value.get<std::int64_t>());
  if (value.is_number_float()) add(value.get<double>());
}

void copy_key(const Json& from, std::span<const std::string_view> names, Json& to) {
  if (!from.is_object()) return;
  for (const auto& [name, value] : from.items()) {
    if (names[0] != "*" && names[0] != name) continue;
    Json selected = names.size() == 1 ? value : to.is_object() ? to.value(name, Json()) : Json();
    if (names.size() > 1) copy_key(value, names.subspan(1), selected);
    if (!selected.is_null()) to[name] = std::move(selected);
  }
}

bool names_a_token(std::string_view word) {
  const std::string name = to_lower(word);
  const auto endings = {"key",    "token", "secret", "password",      "passwd",      "pass",
                        "bearer", "auth",  "_pat",   "authorization", "credentials", "cookie"};
  return std::ranges::any_of(endings, [&](const char* ending) { return name.ends_with(ending); });
}

bool is_scheme(std::string_view word) { return word == "Bearer" || word == "bearer" || word == "Basic"; }

// Names and paths are made of short words. A key has a long run of letters with digits or capitals among
// them, or is a UUID.
bool is_random(std::string_view word) {
  const auto is_hex_or_dash = [](unsigned char c) { return std::isxdigit(c) != 0 || c == '-'; };
  if (word.size() >= 32 && std::ranges::all_of(word, is_hex_or_dash) && std::ranges::count(word, '-') <= 4)
    return true;
  std::size_t run = 0, marks = 0;
  for (const unsigned char c : word) {
    run = std::isalnum(c) != 0 ? run + 1 : 0;
    marks = run == 0 ? 0 : marks + (std::islower(c) == 0 ? 1 : 0);
    if (run >= least_random && marks >= run / 3) return true;
  }
  return false;
}

// What a word says of the next. That lasts from one string to the next, for a list of arguments.
enum class Next { anything, token, login };

Next next_after(std::string_view word, bool is_assigned) {
  if (word == "-u" || word == "--user") return Next::login;
  return is_scheme(word) || (names_a_token(word) && (is_assigned || word[0] == '-')) ? Next::token
                                                                                     : Next::anything;
}

// USER:PASSWORD, and not UID:GID.
bool is_login(std::string_view value) {
  return value.find(':') != npos && value.find_first_not_of("0123456789:") != npos;
}

std::string masked(std::string_view text, Next& next) {
  std::string result;
  for (std::size_t at = 0, value_end = 0; at < text.size();) {
    std::size_t end = std::min(text.find_first_of(word_ends, at), text.size());
    if (end == at) {
      result += text[at++];
      continue;
    }
    const std::string_view word = text.substr(at, end - at);
    if (value_end <= at) value_end = text.find_first_of(value_ends, at);
    const std::string_view rest = text.substr(at, value_end - at);
    const bool is_value =
        (next == Next::token && !is_scheme(word)) || (next == Next::login && is_login(rest));
    next = Next::anything;
    const std::size_t user_end = result.ends_with("://") ? rest.substr(0, rest.find('/')).rfind('@') : npos;
    if (is_value && word[0] != '$' && word[0] != '*' && word[0] != '-') {
      end = at + rest.size();
      result += withheld_mark;
    } else if (user_end != npos && rest.substr(0, user_end) != "git") {
      end = at + user_end;
      result += withheld_mark;
    } else {
      result += is_random(word) ? withheld_mark : word;
      const std::size_t after = text.find_first_not_of("\"'\\", end);
      next = next_after(word, after != npos && (text[after] == '=' || text[after] == ':'));
    }
    at = end;
  }
  return result;
}

void mask(Json& value, Next& next) {
  if (value.is_string()) value = masked(value.get_ref<const std::string&>(), next);
  if (!value.is_structured()) return;
  for (const auto& member : value.items()) {
    if (value.is_object())
      next = member.value().is_string() ? next_after(member.key(), true) : Next::anything;
    mask(member.value(), next);
  }
  next = Next::anything;
}

}  // namespace

Result<Json> parse_settings(const std::string& path, std::string_view bytes) {
  std::string text = decode_text_file(bytes);
  if (trim(text).empty()) return Json::object();
  if (path.ends_with(".toml")) {
    try {
      std::ostringstream json;
      json << toml::json_formatter(toml::parse(text));
      text = json.str();
    } catch (const toml::parse_error& error) {
      return fail("line {} is not valid TOML", error.source().begin.line);
    }
  }
  // The parsers' own messages would quote the text, which may hold a token.
  bool is_too_deep = false;
  const auto within_depth = [&](int depth, Json::parse_event_t, Json&) {
    is_too_deep |= depth > max_json_depth;
    return !is_too_deep;
  };
  Json settings = Json::parse(text, within_depth, /*allow_exceptions=*/false, /*ignore_comments=*/true);
  if (is_too_deep) return fail("it is nested more than {} deep", max_json_depth);
  if (!settings.is_object()) return fail("it is not a JSON object");
  return Result<Json>(tl::in_place, std::move(settings));
}

std::string format_settings(const std::string& path, const Json& settings) {
  return (path.ends_with(".toml") ? (std::ostringstream() << as_table(settings)).str()
                                  : dump_json(settings, 2)) +
         "\n";
}

Json select_keys(const Json& settings, const Words& keys) {
  Json selected = Json::object();
  for (const auto& key : keys) copy_key(settings, split(key, '.'), selected);
  return selected;
}

bool mask_tokens(Json& settings) {
  const Json before = settings;
  Next next = Next::anything;
  mask(settings, next);
  return settings != before;
}

}  // namespace mayfly::cli

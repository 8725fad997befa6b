#include "lib/base/json.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "lib/base/text.h"

namespace mayfly {
namespace {

// Checks the text before any value is built. Copying, comparing and printing a value all recurse, so deep
// nesting could overflow the stack.
Result<> check_shape(std::string_view text, std::size_t max_values) {
  int depth = 0;
  std::size_t values = 0;
  bool in_string = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"') in_string = !in_string;
    if (in_string) {
      if (c == '\\') ++at;
    } else if (c == ']' || c == '}') {
      if (--depth < 0) return {};  // the parser stops here too
    } else if (c == '[' || c == '{' || c == ',') {
      if (c != ',' && ++depth > max_json_depth)
        return fail("the JSON nests deeper than {} levels", max_json_depth);
      if (++values > max_values) return fail("the JSON has more than {} values", max_values);
    }
  }
  return {};
}

// Builds the value, and keeps a syntax error where the library would throw it.
struct Builder : nlohmann::detail::json_sax_dom_parser<Json> {
  using json_sax_dom_parser::json_sax_dom_parser;

  bool parse_error(std::size_t, const std::string&, const Json::exception& error) {
    const std::string_view what = error.what();
    fault = what.substr(what.find("] ") + 2, 200);
    return false;
  }

  std::string fault;
};

}  // namespace

Result<Json> parse_json(std::string_view text, std::size_t max_values) {
  TRY(check_shape(text, max_values));
  Json value;
  Builder builder(value);
  if (!Json::sax_parse(text, &builder)) return fail("bad JSON: {}", builder.fault);
  return Result<Json>(tl::in_place, std::move(value));
}

std::string dump_json(const Json& value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

std::string quote_json(std::string_view text) { return dump_json(Json(text)); }

JsonObject::JsonObject(const Json& value, std::string where) : value_(value), where_(std::move(where)) {
  if (!value.is_object()) fault_ = Error{(where_.empty() ? "" : where_ + ": ") + "expected a JSON object"};
}

const Json* JsonObject::find(const std::string& key) {
  known_.push_back(key);
  const auto found = value_.find(key);
  return found == value_.end() || found->is_null() ? nullptr : &*found;
}

void JsonObject::require(std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    if (find(key) == nullptr) refuse(key, "this field is required");
  }
}

std::optional<std::string> JsonObject::text(const std::string& key) {
  const Json* field = find(key);
  if (field == nullptr) return std::nullopt;
  const auto* string = field->get_ptr<const std::string*>();
  if (string != nullptr && string->find('\0') == std::string::npos) return *string;
  refuse(key, string == nullptr ? "expected a string" : "must not hold a NUL character");
  return std::nullopt;
}

std::optional<bool> JsonObject::boolean(const std::string& key) {
  const Json* field = find(key);
  if (field == nullptr) return std::nullopt;
  if (field->is_boolean()) return field->get<bool>();
  refuse(key, "expected true or false");
  return std::nullopt;
}

std::optional<double> JsonObject::number(const std::string& key) {
  const Json* field = find(key);
  if (field == nullptr) return std::nullopt;
  if (field->is_number()) return field->get<double>();
  refuse(key, "expected a number");
  return std::nullopt;
}

std::optional<std::uint64_t> JsonObject::integer(const std::string& key, std::uint64_t least,
                                                 std::uint64_t most) {
  const Json* field = find(key);
  if (field == nullptr) return std::nullopt;
  if (field->is_number_unsigned() || (field->is_number_integer() && field->get<std::int64_t>() >= 0)) {
    const auto value = field->get<std::uint64_t>();
    if (value >= least && value <= most) return value;
  }
  refuse(key, most == UINT64_MAX ? fmt::format("expected a whole number of at least {}", least)
                                 : fmt::format("expected a whole number from {} to {}", least, most));
  return std::nullopt;
}

std::vector<const Json*> JsonObject::array(const std::string& key) {
  std::vector<const Json*> items;
  const Json* field = find(key);
  if (field == nullptr) return items;
  if (!field->is_array()) {
    refuse(key, "expected an array");
    return items;
  }
  for (const Json& item : *field) items.push_back(&item);
  return items;
}

std::vector<std::string> JsonObject::texts(const std::string& key) {
  std::vector<std::string> strings;
  for (const Json* item : array(key)) {
    const auto* string = item->get_ptr<const std::string*>();
    if (string == nullptr || string->find('\0') != std::string::npos) {
      refuse(key, "expected an array of strings without NUL characters");
      return {};
    }
    strings.push_back(*string);
  }
  return strings;
}

std::string JsonObject::name_of(const std::string& key) const {
  return where_.empty() ? key : where_ + "." + key;
}

void JsonObject::refuse(const std::string& key, std::string_view reason) {
  if (fault_) return;
  fault_ = Error{.message = fmt::format("{}: {}", name_of(key), reason),
                 .field = name_of(key.substr(0, key.find('.')))};
}

Result<> JsonObject::status() const {
  if (fault_) return Failure(*fault_);
  return {};
}

Result<> JsonObject::finish() const {
  if (!value_.is_object()) return status();
  // A misspelt key comes first: it is the likely cause of a missing one.
  for (const auto& [key, field] : value_.get_ref<const Json::object_t&>()) {
    if (std::find(known_.begin(), known_.end(), key) != known_.end()) continue;
    const std::string name = name_of(key.substr(0, 100));
    const std::string advice =
        known_.empty() ? "" : fmt::format("; the nearest known key is '{}'", nearest(key, known_));
    return with_field(fail("unknown key '{}'{}", name, advice), name);
  }
  return status();
}

}  // namespace mayfly

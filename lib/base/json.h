// Bounded JSON parsing, and a strict reader whose errors name the field.
// Code that only reads needs no <nlohmann/json.hpp>, which is slow to compile.
#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "lib/base/result.h"

namespace mayfly {

using Json = nlohmann::json;

inline constexpr int max_json_depth = 32;

// For what a client sends. A value of two bytes takes about a hundred once it is built.
inline constexpr std::size_t max_request_values = 250'000;

// Accepts a byte order mark. Refuses nesting past max_json_depth; the caller bounds the size.
Result<Json> parse_json(std::string_view text, std::size_t max_values = SIZE_MAX);

// One line, or indented. Bytes that are not UTF-8 become U+FFFD.
std::string dump_json(const Json& value, int indent = -1);

// A string as JSON, quotes included.
std::string quote_json(std::string_view text);

// Reads one JSON object. The first fault is kept for finish(), and a field that is missing, null
// or wrong reads as empty, so a parser is a plain list of fields followed by one check.
class JsonObject {
 public:
  // `where` names the object in errors, such as "drives[0]". `value` must outlive the reader.
  explicit JsonObject(const Json& value, std::string where = "");

  // Null if the field is missing or null. Makes the key a known one.
  const Json* find(const std::string& key);
  void require(std::initializer_list<const char*> keys);

  std::optional<std::string> text(const std::string& key);  // refuses NUL
  std::optional<bool> boolean(const std::string& key);
  std::optional<double> number(const std::string& key);
  std::optional<std::uint64_t> integer(const std::string& key, std::uint64_t least = 0,
                                       std::uint64_t most = UINT64_MAX);
  std::vector<std::string> texts(const std::string& key);
  std::vector<const Json*> array(const std::string& key);

  // Records a fault as "FIELD: reason".
  void refuse(const std::string& key, std::string_view reason);
  std::string name_of(const std::string& key) const;

  // The first fault so far.
  Result<> status() const;

  // The same, but a key that was never asked for is a fault too, and the nearest known one is named.
  Result<> finish() const;

 private:
  const Json& value_;
  std::string where_;
  std::vector<std::string> known_;
  std::optional<Error> fault_;
};

}  // namespace mayfly

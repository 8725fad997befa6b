// Reads a request's body into one of the structs in lib/api/requests.h. A fault stays in the JsonObject.
#pragma once

#include "lib/api/requests.h"

namespace mayfly::pool {

template <HasFields T>
T read_part(JsonObject& object);

// Each of these is called only for a field that is there.
inline void take_field(JsonObject& object, const char* key, std::string& text) {
  text = object.text(key).value_or("");
}

inline void take_field(JsonObject& object, const char* key, bool& flag) {
  flag = object.boolean(key).value_or(flag);
}

inline void take_field(JsonObject& object, const char* key, std::vector<std::string>& texts) {
  texts = object.texts(key);
}

inline void take_field(JsonObject& object, const char* key, api::Bytes& bytes) {
  const Json& field = *object.find(key);
  bytes.bytes = field.is_string() ? field.get<std::string>() : object.text(key).value_or("");
}

inline void take_field(JsonObject& object, const char* key, api::Amount& amount) {
  const Json& field = *object.find(key);
  amount.text = field.is_number() ? dump_json(field) : object.text(key).value_or("");
}

inline void take_field(JsonObject& object, const char* key, std::map<std::string, std::string>& values) {
  const Json& field = *object.find(key);
  JsonObject entries(field);
  for (auto entry = field.begin(); field.is_object() && entry != field.end(); ++entry)
    values[entry.key()] = entries.text(entry.key()).value_or("");
  if (const auto read = entries.status(); !read) object.refuse(key, read.error().message);
}

template <std::uint64_t least, std::uint64_t most>
void take_field(JsonObject& object, const char* key, api::Within<least, most>& number) {
  number.value = object.integer(key, least, most).value_or(number.value);
}

template <HasFields T>
void take_field(JsonObject& object, const char* key, T& member) {
  JsonObject inner(*object.find(key));
  member = read_part<T>(inner);
  if (const auto read = inner.finish(); !read) object.refuse(key, read.error().message);
}

template <typename T>
void take_field(JsonObject& object, const char* key, std::optional<T>& member) {
  take_field(object, key, member.emplace());
}

// The fields of one struct. The object may have more.
template <HasFields T>
T read_part(JsonObject& object) {
  T part;
  for_each_field(part, [&](const char* key, auto& member) {
    if (object.find(key) != nullptr) take_field(object, key, member);
  });
  return part;
}

}  // namespace mayfly::pool

// Structs as JSON objects. Each member is a field of the same name, once MAYFLY_FIELDS has listed it.
#pragma once

#include <boost/describe/class.hpp>
#include <boost/describe/members.hpp>
#include <boost/mp11/algorithm.hpp>
#include <nlohmann/json.hpp>

#include "lib/base/deadline.h"
#include "lib/base/json.h"

#define MAYFLY_FIELDS(Type, ...) BOOST_DESCRIBE_STRUCT(Type, (), (__VA_ARGS__))

namespace mayfly {

// An empty one is written as null. An empty std::optional is left out, and so is a Json that is null.
template <typename T>
struct Nullable : std::optional<T> {
  using std::optional<T>::optional;
};

inline Nullable<std::string> or_null(const std::string& text) {
  return text.empty() ? Nullable<std::string>() : Nullable<std::string>(text);
}

template <typename T>
concept HasFields = boost::describe::has_describe_members<std::remove_const_t<T>>::value;

// Calls visit(name, member) for each.
template <HasFields T>
void for_each_field(T& value, auto visit) {
  using Members = boost::describe::describe_members<std::remove_const_t<T>, boost::describe::mod_public>;
  boost::mp11::mp_for_each<Members>([&](auto member) { visit(member.name, value.*member.pointer); });
}

template <typename T>
void write_field(Json& object, const char* key, const T& member) {
  if constexpr (std::is_same_v<T, Duration>) {
    object[key] = member.count();
  } else if constexpr (std::is_same_v<T, Json>) {
    if (!member.is_null()) object[key] = member;
  } else if constexpr (requires { member.has_value(); }) {
    if (member) write_field(object, key, *member);
    if (!member && std::is_same_v<T, Nullable<typename T::value_type>>) object[key] = nullptr;
  } else {
    object[key] = member;
  }
}

template <typename T>
void read_field(const Json& field, T& member) {
  if constexpr (std::is_same_v<T, Duration>) {
    member = Duration(field.get<Duration::rep>());
  } else if constexpr (requires { member.has_value(); }) {
    read_field(field, member.emplace());
  } else {
    field.get_to(member);
  }
}

// The JSON library calls these two. A struct's namespace must have them, by a using-declaration if need be.
template <HasFields T>
void to_json(Json& object, const T& value) {
  object = Json::object();
  for_each_field(value, [&](const char* key, const auto& member) { write_field(object, key, member); });
}

template <HasFields T>
void from_json(const Json& object, T& value) {
  const auto& fields = object.get_ref<const Json::object_t&>();
  for_each_field(value, [&](const char* key, auto& member) {
    const auto found = fields.find(key);
    if (found != fields.end() && !found->second.is_null()) read_field(found->second, member);
  });
}

// One object with the fields of several structs or objects.
Json join_fields(const auto&... parts) {
  Json object = Json::object();
  (object.update(Json(parts)), ...);
  return object;
}

// A field that is missing leaves its member's default, and one that is unknown is passed over. So the two
// ends may be of different releases. `what` names the JSON in an error.
template <HasFields T>
Result<T> read_fields(const Json& object, std::string_view what) {
  try {
    return object.get<T>();
  } catch (const Json::exception& error) {
    return fail("{} is malformed: {}", what, error.what());
  }
}

}  // namespace mayfly

// Makes the Field of a setting from the member that keeps it. Only settings.cpp includes this.
#pragma once

#include <type_traits>

#include "lib/base/files.h"
#include "lib/base/text.h"
#include "lib/policy/settings.h"

namespace mayfly::fields {

using Texts = std::vector<std::string>;

// A member of Spec, or of one of its parts.
template <typename T>
auto& member_in(auto& spec, T Spec::*member) {
  return spec.*member;
}
template <typename T>
auto& member_in(auto& spec, T Limits::*member) {
  return spec.limits.*member;
}
template <typename T>
auto& member_in(auto& spec, T WorkspaceSpec::*member) {
  return spec.workspace.*member;
}
template <typename T>
auto& member_in(auto& spec, T EgressSpec::*member) {
  return spec.egress.*member;
}
template <typename T>
auto& member_in(auto& spec, T SetupSpec::*member) {
  return spec.setup.*member;
}

template <auto member>
using TypeOf = std::remove_reference_t<decltype(member_in(std::declval<Spec&>(), member))>;

template <typename T>
constexpr ValueType value_type = ValueType::text;
template <>
inline constexpr ValueType value_type<bool> = ValueType::flag;
template <>
inline constexpr ValueType value_type<double> = ValueType::number;
template <>
inline constexpr ValueType value_type<std::uint64_t> = ValueType::size;
template <>
inline constexpr ValueType value_type<Duration> = ValueType::duration;
template <typename T>
constexpr ValueType value_type<std::optional<T>> = value_type<T>;
template <typename T>
constexpr ValueType value_type<std::vector<T>> = ValueType::list;

// Each gives the values that would set a member to what it is.
inline Texts saved(const std::string& text) { return text.empty() ? Texts() : Texts{text}; }
inline Texts saved(bool is_set) { return is_set ? Texts{"true"} : Texts(); }
inline Texts saved(double number) { return {fmt::format("{}", number)}; }
inline Texts saved(std::uint64_t number) { return {std::to_string(number)}; }
inline Texts saved(Duration duration) { return {fmt::format("{}ms", duration.count())}; }
inline Texts saved(const std::optional<std::string>& text) { return text ? Texts{*text} : Texts(); }
inline Texts saved(const PortSpec& port) { return {fmt::format("{}:{}", port.host_side(), port.guest_port)}; }
inline Texts saved(const SecretSpec& secret) { return {secret.name + "@" + join(secret.hosts, ",")}; }
inline Texts saved(const MountSpec& mount) {
  return {MountSpec{real_path(mount.host).value_or(mount.host), mount.guest, mount.writable}.text()};
}

inline Texts saved(const std::map<std::string, std::string>& entries) {
  Texts all;
  for (const auto& [key, value] : entries) all.push_back(fmt::format("{}={}", key, value));
  return all;
}

template <typename T>
Texts saved(const std::optional<T>& value) {
  return value ? saved(*value) : Texts();
}

template <typename T>
Texts saved(const std::vector<T>& items) {
  Texts all;
  for (const T& item : items) std::ranges::move(saved(item), std::back_inserter(all));
  return all;
}

template <auto member>
Texts save_member(const Spec& spec) {
  return saved(member_in(spec, member));
}

// For a flag, and for a text or a list that takes any value.
template <auto member>
Result<> apply_as_given(Spec& spec, const std::string& value) {
  auto& kept = member_in(spec, member);
  if constexpr (std::is_same_v<TypeOf<member>, bool>) {
    kept = value == "true";
  } else if constexpr (std::is_same_v<TypeOf<member>, Texts>) {
    kept.push_back(value);
  } else {
    kept = value;
  }
  return {};
}

template <auto member>
std::vector<std::string*> texts_in(Spec& spec) {
  [[maybe_unused]] auto& kept = member_in(spec, member);
  std::vector<std::string*> texts;
  if constexpr (std::is_same_v<TypeOf<member>, std::string>) {
    if (!kept.empty()) texts.push_back(&kept);
  } else if constexpr (std::is_same_v<TypeOf<member>, Texts>) {
    for (std::string& text : kept) texts.push_back(&text);
  } else if constexpr (std::is_same_v<TypeOf<member>, std::vector<MountSpec>>) {
    for (MountSpec& mount : kept) texts.push_back(&mount.host);
  }
  return texts;
}

// `apply` checks a value and stores it.
template <auto member, ValueType type = value_type<TypeOf<member>>>
constexpr Field field(Field::Apply apply = apply_as_given<member>, Field::Save save = save_member<member>) {
  if constexpr (std::is_constructible_v<Field::Limit, decltype(member)>) {
    return {type, apply, save, texts_in<member>, member};
  } else {
    return {type, apply, save, texts_in<member>, {}};
  }
}

}  // namespace mayfly::fields

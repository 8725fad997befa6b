#include "lib/policy/all_limits.h"

#include <limits>
#include <nlohmann/json.hpp>

namespace mayfly {

namespace {

using OptionalSize = std::optional<std::uint64_t>;

// Calls `take` with the setting's member of Limits, if it has one.
void with_member(const Setting& setting, auto take) {
  std::visit(
      [&](auto member) {
        if constexpr (!std::is_same_v<decltype(member), std::monostate>) take(member);
      },
      setting.field.limit);
}

template <typename T>
T amount(T limit) {
  return limit;
}
std::uint64_t amount(OptionalSize limit) { return limit.value_or(UINT64_MAX); }

template <typename T>
void lift(T& limit) {
  limit = std::numeric_limits<T>::max();
}
void lift(Duration& limit) { limit = Duration::max(); }
void lift(OptionalSize& limit) { limit.reset(); }

std::string show(double limit, ValueType) { return fmt::format("{}", limit); }
std::string show(Duration limit, ValueType) { return format_duration(limit); }
std::string show(std::uint64_t limit, ValueType type) {
  return type == ValueType::size ? format_size(limit) : std::to_string(limit);
}

template <typename T>
void add_field(Json& fields, const std::string& key, T limit) {
  fields[key] = limit;
}
void add_field(Json& fields, const std::string& key, Duration limit) { fields[key + "_ms"] = limit.count(); }
void add_field(Json& fields, const std::string& key, OptionalSize limit) {
  fields[key] = limit ? Json(*limit) : Json();
}

}  // namespace

Limits no_limits() {
  Limits limits;
  for (const Setting& setting : settings()) with_member(setting, [&](auto member) { lift(limits.*member); });
  return limits;
}

std::vector<const Setting*> limits_above(const Limits& asked, const Limits& most) {
  std::vector<const Setting*> above;
  for (const Setting& setting : settings()) {
    with_member(setting, [&](auto member) {
      if (amount(asked.*member) > amount(most.*member)) above.push_back(&setting);
    });
  }
  return above;
}

Limits lower_of(Limits first, const Limits& second) {
  for (const Setting* setting : limits_above(first, second))
    with_member(*setting, [&](auto member) { first.*member = second.*member; });
  return first;
}

std::string show_limit(const Setting& setting, const Limits& limits) {
  std::string text;
  with_member(setting, [&](auto member) { text = show(amount(limits.*member), setting.field.type); });
  return text;
}

Json describe_limits(const Limits& limits) {
  Json fields;
  for (const Setting& setting : settings())
    with_member(setting, [&](auto member) { add_field(fields, setting.key, limits.*member); });
  return fields;
}

}  // namespace mayfly

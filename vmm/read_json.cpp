#include "vmm/read_json.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace mayfly::vmm {

Result<> read_json(std::string_view text, const std::function<Result<>(const Json&)>& use) {
  const auto value = parse_json(text);
  if (!value) return Failure(value.error());
  return use(*value);
}

bool is_object_of_strings(const Json& value) {
  return value.is_object() &&
         std::all_of(value.begin(), value.end(), [](const Json& member) { return member.is_string(); });
}

}  // namespace mayfly::vmm

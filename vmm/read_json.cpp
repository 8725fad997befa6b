#include "vmm/read_json.h"

#include <nlohmann/json.hpp>

namespace mayfly::vmm {

Result<> read_json(std::string_view text, const std::function<Result<>(const Json&)>& use) {
  const auto value = parse_json(text);
  if (!value) return Failure(value.error());
  return use(*value);
}

}  // namespace mayfly::vmm

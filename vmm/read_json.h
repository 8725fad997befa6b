// Parses JSON on behalf of files that avoid <nlohmann/json.hpp>, which is slow to compile.
#pragma once

#include <functional>
#include <string_view>

#include "lib/base/json.h"

namespace mayfly::vmm {

// The value lives for the length of the call.
Result<> read_json(std::string_view text, const std::function<Result<>(const Json&)>& use);

}  // namespace mayfly::vmm

// Base64, in the standard alphabet.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace mayfly {

std::string to_base64(std::string_view bytes);

// Padding is optional, and white space is passed over.
std::optional<std::string> from_base64(std::string_view encoded);

}  // namespace mayfly

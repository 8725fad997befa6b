// Percent-encoding, for the paths and queries of URLs.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace mayfly {

// Any bytes as one segment of a path, or one value of a query.
std::string percent_encode(std::string_view bytes);

// A plus sign is a space, as in a form. Empty if the text is malformed or gives a NUL.
std::optional<std::string> decode_component(std::string_view text);

}  // namespace mayfly

// The paths and queries of URLs.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lib/base/result.h"

namespace mayfly {

// Any bytes as one segment of a path, or one value of a query.
std::string percent_encode(std::string_view bytes);

// A plus sign is a space, as in a form. Empty if the text is malformed or gives a NUL.
std::optional<std::string> decode_component(std::string_view text);

// The decoded segments that stand for {id} and {item}. One that is malformed is empty.
struct PathValues {
  std::string id;
  std::string item;
};
// Empty unless the path fits a pattern such as /v1/sandboxes/{id}/commands/{item}.
std::optional<PathValues> match_path(std::string_view pattern, std::string_view path);

struct QueryParameter {
  std::string name;
  std::string value;
};
// In the query's order. Fails as `invalid`, and names the parameter.
Result<std::vector<QueryParameter>> split_query(std::string_view query);

}  // namespace mayfly

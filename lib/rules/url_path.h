// The path of a URL, as rules are compared with it.
#pragma once

#include <string>
#include <string_view>

#include "lib/base/result.h"

namespace mayfly::rules {

// The one spelling of a path without its query: escapes that stand for plain characters are undone, and the
// others are in upper case (RFC 3986, section 6.2.2). The result holds no `*`, `'`, `{` or space.
//
// It fails for a path that some server would read as leading out of a folder that it starts with. So a path
// that begins with a rule's prefix is under that prefix for every server.
Result<std::string> normal_path(std::string_view path);

}  // namespace mayfly::rules

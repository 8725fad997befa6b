// What to tell a user whose host refuses user namespaces, or grants them with no rights inside.
#pragma once

#include <string>

namespace mayfly {

// A hint for the setting that is in the way.
std::string how_to_allow_namespaces();

}  // namespace mayfly

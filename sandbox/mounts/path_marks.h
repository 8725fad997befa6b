// Proof that a client and a pool mean the same files by the same paths. They do not if the pool's socket was
// relayed from another machine, or shared with a container.
#pragma once

#include <string>

#include "lib/base/result.h"

namespace mayfly {

// Names the file at this absolute path, or else the nearest folder above it that exists, as this process sees
// it.
Result<std::string> mark_path(std::string path);

// Fails as `invalid` if this process has another file at the mark's path, or none.
Result<> check_path_mark(std::string_view mark);

}  // namespace mayfly

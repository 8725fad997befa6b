// Room that is set aside in the state folder when a sandbox starts. It is given up at an end that cannot be
// refused, such as the deadline, so that the changes and the log have somewhere to go on a disk that is full.
#pragma once

#include <memory>

#include "lib/base/locations.h"

namespace mayfly {

// Takes up to `wanted` bytes, which are free again when the token or its process is gone.
Result<std::shared_ptr<void>> reserve_room(const Home& home, std::uint64_t wanted);

}  // namespace mayfly

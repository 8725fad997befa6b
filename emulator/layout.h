// Which of the real host's files the emulated one sees.
#pragma once

#include "base/locations.h"
#include "emulator/emulator.h"
#include "emulator/order.h"

namespace mayfly::emulator {

// Fills in the order's mounts, aliases and directory.
Result<> lay_out(const Job& job, const Install& install, Order& order);

}  // namespace mayfly::emulator

// Inside the emulated host: assembling its root from the shares.
#pragma once

#include "emulator/order.h"

namespace mayfly::emulator {

// Leaves the initramfs for the root that early.sh began, and ends up in the order's directory.
Result<> assemble_root(const Order& order);

}  // namespace mayfly::emulator

// A restored guest causes a page fault on the host for each page that it first touches. A warm VM is idle, so
// it runs a command to get those faults over with before its task arrives.
#pragma once

#include <stop_token>

#include "sandbox/machine/templates.h"

namespace mayfly::pool {

// Runs the shape's prewarm command, or else one that does nothing, in a root that is thrown away. How that
// ends does not matter; this fails only if the VM does.
Result<> rehearse(ReadyMachine& vm, const rootfs::Image& image, const Shape& shape,
                  const std::stop_token& stop);

}  // namespace mayfly::pool

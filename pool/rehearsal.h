// A restored guest takes a fault on the host for each page that it first touches. A warm VM has time to
// take those of its prewarm command before its task is known.
#pragma once

#include <stop_token>

#include "sandbox/templates.h"

namespace mayfly::pool {

// Runs the shape's prewarm command, if it has one, in a root that is thrown away. How that ends does not
// matter; this fails only if the VM does.
Result<> rehearse(ReadyMachine& vm, const rootfs::Image& image, const Shape& shape,
                  const std::stop_token& stop);

}  // namespace mayfly::pool

// Bytes from the kernel's random generator.
#pragma once

#include <cstddef>
#include <string>

namespace mayfly {

// Both abort if the kernel has none to give: no caller can go on safely without them.
std::string random_bytes(std::size_t count);
std::string random_hex(std::size_t bytes);

}  // namespace mayfly

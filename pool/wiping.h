// A secret's value passes through a request's bytes, its JSON and the proxy's settings, and each of those
// makes copies. Rather than chase them all, the pool wipes whatever it frees, and the stack that it used.
#pragma once

#include <array>
#include <cstring>

namespace mayfly::pool {

// Wipes the stack below the caller, where functions that have returned left their locals. A short std::string
// keeps its bytes there rather than on the heap.
[[gnu::noinline]] inline void wipe_stack() {
  std::array<char, 32768> stack;
  ::explicit_bzero(stack.data(), stack.size());
}

}  // namespace mayfly::pool

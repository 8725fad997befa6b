// What a process gives up for good before it reads hostile bytes.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "lib/base/result.h"

namespace mayfly::confine {

// Keeps this process's memory out of core dumps, and from other processes of its user.
Result<> hide_memory();
bool memory_is_hidden();

// Becomes the user nobody, if this is root and there is another user to become. Returns whether it did. That
// undoes hide_memory().
Result<bool> leave_root();

// Drops every capability but these, which stay only if the process has them. No program that it runs
// can gain any privilege.
Result<> keep_only_capabilities(std::initializer_list<int> kept);

// False under AddressSanitizer, which reserves terabytes, so that any limit would fail the next allocation.
bool can_limit_memory();

// Bounds all that the process maps. Each thread that it starts later gets a stack of this size.
Result<> limit_address_space(std::uint64_t bytes, std::size_t stack_size);

// Bounds the memory that the process allocates, but not the files that it maps for reading.
Result<> limit_allocations(std::uint64_t bytes);

// The same, but this process or one that it starts may raise the limit again.
Result<> limit_allocations_softly(std::uint64_t bytes);

}  // namespace mayfly::confine

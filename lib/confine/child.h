// Runs a function in a child process that can use the descriptors it inherits, and nothing else.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "lib/base/result.h"

namespace mayfly::confine {

// The child can open no file, start no process and make no socket. The caller has one thread. Only the
// function's error comes back; `name` says what died, if the child does.
Result<> run_confined(std::string_view name, std::uint64_t max_memory, const std::function<Result<>()>& work);

// The names of the layers that confine such a child.
std::vector<std::string> child_layers();

}  // namespace mayfly::confine

// What a bug report needs to say about a machine. None of it names a user, a host or a task.
#pragma once

#include <string>
#include <utility>
#include <vector>

namespace mayfly::cli {

// Names and values, in the order in which they are shown. A value that cannot be read is "unknown".
using HostFacts = std::vector<std::pair<std::string, std::string>>;
HostFacts gather_host_facts();

}  // namespace mayfly::cli

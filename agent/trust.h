// Makes the programs in a guest trust more root certificates.
#pragma once

#include "lib/base/result.h"

namespace mayfly::agent {

// The content is empty if there is no such file.
using ReadFile = std::string (*)(const std::string& path);
using WriteFile = Result<> (*)(const std::string& path, std::string_view content);

// Adds PEM certificates to the system's bundles, and writes the sandbox's own bundles.
Result<> trust(const std::string& certificates, ReadFile read, WriteFile write);

// These are for use once the agent has entered the tasks' root. They follow symlinks, and never wait on a
// pipe.
std::string read_in_root(const std::string& path);
Result<> write_in_root(const std::string& path, std::string_view content);
bool root_has_roots();

}  // namespace mayfly::agent

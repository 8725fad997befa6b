// The command line.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "lib/base/result.h"

namespace mayfly::vmm {

extern const char* const usage;

struct Options {
  std::string id = "anonymous-instance";
  std::optional<std::string> api_socket;  // empty with --no-api
  std::optional<std::string> config_file;
  bool use_seccomp = true;
  bool wants_help = false;
  bool wants_version = false;
};

// The arguments after the program's name.
Result<Options> parse_options(std::span<const char* const> arguments);

}  // namespace mayfly::vmm

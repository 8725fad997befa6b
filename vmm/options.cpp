#include "vmm/options.h"

namespace mayfly::vmm {

const char* const usage = R"(Usage: mayfly-vmm --api-sock PATH [--config-file FILE] [OPTIONS]
       mayfly-vmm --no-api --config-file FILE [OPTIONS]

Runs one KVM microVM. The API and the configuration file are Firecracker's.
The serial console is standard input and output.

  --api-sock PATH     serve the API on a new Unix socket, or on the inherited listening socket fd:N
  --config-file FILE  boot the VM that this JSON file describes
  --no-api            serve no API
  --id ID             the instance's name in the API and the log
  --no-seccomp        load no system call filters: for debugging, never for an untrusted guest
  --version, --help

Exit status: 0 after a reboot or a power-off, 1 after an error, 2 for bad usage,
3 after a guest panic, 128+N after signal N.

Examples:
  mayfly-vmm --no-api --config-file vm.json
  mayfly-vmm --api-sock vm.sock
)";

Result<Options> parse_options(std::span<const char* const> arguments) {
  Options options;
  bool no_api = false;
  for (std::size_t at = 0; at < arguments.size(); ++at) {
    const std::string_view argument = arguments[at];
    const std::string_view name = argument.substr(0, argument.find('='));
    const auto value = [&]() -> Result<std::string> {
      if (name != argument) return std::string(argument.substr(name.size() + 1));
      if (++at == arguments.size()) return fail("{} needs a value", name);
      return arguments[at];
    };
    if (name == "--api-sock") {
      options.api_socket = TRY(value());
    } else if (name == "--config-file") {
      options.config_file = TRY(value());
    } else if (name == "--id") {
      options.id = TRY(value());
    } else if (argument == "--no-api") {
      no_api = true;
    } else if (argument == "--no-seccomp") {
      options.use_seccomp = false;
    } else if (argument == "--version") {
      return Options{.wants_version = true};
    } else if (argument == "--help" || argument == "-h") {
      return Options{.wants_help = true};
    } else {
      return fail("unknown option '{}'; see --help", argument);
    }
  }
  if (no_api == options.api_socket.has_value()) return fail("give either --api-sock or --no-api; see --help");
  if (no_api && !options.config_file) return fail("--no-api needs --config-file");
  return options;
}

}  // namespace mayfly::vmm

#include "vmm/options.h"

#include <algorithm>

namespace mayfly::vmm {
namespace {

// Those that Firecracker has and this program lacks.
constexpr std::string_view firecrackers_options[] = {
    "--describe-snapshot", "--enable-pci",      "--http-api-max-payload-size", "--level",  "--log-path",
    "--metadata",          "--metrics-path",    "--mmds-size-limit",           "--module", "--seccomp-filter",
    "--show-level",        "--show-log-origin", "--snapshot-version"};

}  // namespace

const char* const usage = R"(Usage: mayfly-vmm [--api-sock PATH] [--config-file FILE] [OPTIONS]
       mayfly-vmm --no-api --config-file FILE [OPTIONS]

Runs one KVM microVM. The API and the configuration file are Firecracker's.
The serial console is standard input and output.

  --api-sock PATH     serve the API on a new Unix socket, or on the inherited listening socket fd:N
                      (default: /run/firecracker.socket)
  --config-file FILE  boot the VM that this JSON file describes
  --no-api            serve no API
  --id ID             the instance's name in the API and the log
  --no-seccomp        load no system call filters: for debugging, never for an untrusted guest
  --boot-timer        accepted for Firecracker's clients; no time is logged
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
    } else if (argument == "--boot-timer") {
      continue;
    } else if (argument == "--version") {
      return Options{.wants_version = true};
    } else if (argument == "--help" || argument == "-h") {
      return Options{.wants_help = true};
    } else if (std::ranges::count(firecrackers_options, name) > 0) {
      return fail("mayfly-vmm does not support {}", name);
    } else {
      return fail("unknown option '{}'; see --help", argument);
    }
  }
  if (no_api && options.api_socket) return fail("give either --api-sock or --no-api; see --help");
  if (!no_api && !options.api_socket) options.api_socket = "/run/firecracker.socket";
  if (no_api && !options.config_file) return fail("--no-api needs --config-file");
  return options;
}

}  // namespace mayfly::vmm

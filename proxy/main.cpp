// mayfly-proxy: a sandbox's only way out, and the only holder of its secrets.
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "lib/base/unix_socket.h"
#include "lib/base/version.h"
#include "lib/confine/privileges.h"
#include "lib/rules/protocol.h"
#include "proxy/confinement.h"
#include "proxy/secrets.h"
#include "proxy/server.h"

namespace mayfly::proxy {
namespace {

constexpr int owner = STDIN_FILENO;
constexpr std::size_t max_connections = 4096;
constexpr std::size_t spare_descriptors = 128;

constexpr std::string_view usage =
    "Usage: mayfly-proxy [--version]\n\n"
    "A sandbox's way to the network. `mayfly run --allow-host HOST` starts it.\n"
    "Its standard input is a Unix socket, as docs/network.md describes.\n\n"
    "Examples:\n"
    "  mayfly run --allow-host @pypi:read -- pip download requests\n";

Result<EgressSpec> read_spec() {
  std::string line;
  std::array<char, 16384> buffer;
  while (!line.ends_with('\n')) {
    const std::size_t count = TRY(read_some(owner, buffer));
    if (count == 0 || line.size() > max_line) return fail("the proxy's settings are cut short or too long");
    line.append(buffer.data(), count);
  }
  return parse_spec(line);
}

// Returns only if it cannot start.
Result<> start() {
  TRY(confine::hide_memory());
  TRY(set_nonblocking(owner));
  const EgressSpec spec = TRY(read_spec());
  Settings settings = TRY(Settings::parse(spec));
  Policy policy(settings);
  policy.inherit(spec.proxy_state.addresses);
  const std::size_t reserved = spare_descriptors + policy.ports().size();
  const std::size_t descriptors = TRY(allow_descriptors(reserved + 2 * max_connections));
  if (descriptors < reserved + 2)
    return fail("the proxy may open only {} files; raise `ulimit -Hn`", descriptors);

  Tls tls = TRY(Tls::create(spec.ca_files, settings.ends_tls() && spec.proxy_state.authority.empty()));
  if (!spec.proxy_state.authority.empty()) TRY(tls.inherit_authority(spec.proxy_state.authority));
  Ready ready{.ca_certificate = tls.guest_roots()};
  for (Secret& secret : settings.secrets) {
    const auto known = spec.proxy_state.placeholders.find(secret.name);
    secret.placeholder = known != spec.proxy_state.placeholders.end() ? known->second : make_placeholder();
    ready.environment.push_back(secret.name + "=" + secret.placeholder);
  }
  Network network = TRY(Network::create(policy));
  Routes host_routes = TRY(Routes::open());
  ready.confinement = TRY(confine(Tls::root_paths()));

  TRY(send_all(owner, format_ready(ready), std::array{network.tap.get()}));
  network.tap.reset();
  serve({settings, policy, std::move(network), std::move(host_routes), std::move(tls),
         (descriptors - reserved) / 2, owner});
}

// A running proxy is too confined to change its own network, so new rules come through this process. It gets
// the tap and the owner's socket to that proxy, and sends each new listener there, with an empty line.
Result<> extend() {
  constexpr int tap = 3;
  constexpr int proxy = 4;
  const Settings settings = TRY(Settings::parse(TRY(read_spec())));
  const auto listeners = TRY(Network::extend(tap, Policy(settings)));
  for (const Fd& listener : listeners) TRY(send_all(proxy, "\n", std::array{listener.get()}));
  return {};
}

int run(std::span<char*> arguments) {
  const std::string_view first = arguments.empty() ? "" : arguments[0];
  if (first == "--version") return write_all(STDOUT_FILENO, "mayfly-proxy " MAYFLY_VERSION "\n") ? 0 : 1;
  if (first == "--help" || first == "-h") return write_all(STDOUT_FILENO, usage) ? 0 : 1;
  if (first == "--extend") {
    const auto extended = extend();
    if (!extended) (void)write_all(STDERR_FILENO, extended.error().message);
    return extended ? 0 : 1;
  }
  struct stat input {};
  if (!arguments.empty() || ::fstat(owner, &input) != 0 || !S_ISSOCK(input.st_mode)) {
    (void)write_all(STDERR_FILENO, usage);
    return 2;
  }
  ::signal(SIGPIPE, SIG_IGN);
  (void)send_all(owner, format_ready(Failure(start().error())));
  return 1;
}

}  // namespace
}  // namespace mayfly::proxy

int main(int argc, char** argv) { return mayfly::proxy::run({argv + std::min(argc, 1), argv + argc}); }

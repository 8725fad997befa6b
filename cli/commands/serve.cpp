// `mayfly serve`: its options.

#include <unistd.h>

#include <csignal>

#include "cli/commands/commands.h"
#include "cli/remote/client.h"
#include "gateway/serve/service.h"
#include "lib/base/files.h"

namespace mayfly::cli {

using namespace serve;

Result<int> serve_command(const Words& words) {
  Arguments arguments(
      "mayfly serve [OPTIONS]",
      "Serve sandboxes over the network: start a pool, and a gateway with TLS, keys and tenants.\n"
      "It prints the variables that clients need, with a new key unless --config has tenants.\n"
      "SIGHUP reloads the tenants and the certificate, and SIGTERM drains the pool.",
      "  mayfly serve --write-env mayfly.env &\n"
      "  set -a; . ./mayfly.env; mayfly run -- uname -a\n"
      "  mayfly serve --listen 0.0.0.0:7070 --config /etc/mayfly/serve.json\n");
  ServeOptions options;
  bool emulate = false;
  bool new_key = false;
  arguments.option("--listen", "ADDRESS:PORT", options.listen,
                   "Port 0 is any free one (default: 127.0.0.1:7070)");
  arguments.option("--config", "FILE", options.config,
                   "Tenants, the certificate and the pool's settings, as JSON");
  arguments.option("--write-env", "FILE", options.env_file, "Write the variables here once it is ready");
  arguments.option("--url", "URL", options.url, "How clients reach it, for those variables");
  arguments.option("--warm", "N", options.warm, "VMs to keep waiting, of each configured shape (default: 2)");
  arguments.option("--socket", "PATH", options.socket, "Also serve the pool here, to its own user");
  arguments.option("--replica", "[NAME-]N", options.replica,
                   "Its number, if the configuration has a cluster");
  arguments.options("--cluster-address", "ADDRESS", options.cluster_addresses,
                    "One that no sandbox may reach, such as the node's");
  arguments.flag("--allow-plain-http", options.allows_plain_http, "Listen beyond loopback without TLS");
  arguments.flag("--new-key", new_key, "Only print a new key, and its hash for the configuration");
  arguments.flag("--emulate", emulate, "Run on an emulated KVM host: slow, and no hardware boundary");
  TRY(arguments.parse(words, 0));

  const std::string key = make_key();
  if (new_key) {
    TRY(write_all(STDOUT_FILENO, fmt::format("MAYFLY_KEY={}\nMAYFLY_KEY_HASH={}\n", key, hash_of_key(key))));
    return 0;
  }
  if (!options.url.empty()) {
    const auto url = GatewayUrl::parse(options.url);
    if (!url) return in_context("--url", url.error());
    if (options.url.ends_with('/')) options.url.pop_back();
  }
  if (!options.env_file.empty()) TRY(real_path(parent_path(TRY(absolute_path(options.env_file)))));
  ServeConfig config = TRY(ServeConfig::load(options.config, key));
  if (config.cluster) {
    if (emulate) return fail("--emulate cannot start a replica of a cluster");
    config.update.replica = TRY(parse_replica(options.replica));
    TRY(close_addresses(*config.cluster, options.cluster_addresses));
  } else if (!options.replica.empty() || !options.cluster_addresses.empty()) {
    return fail("--replica and --cluster-address need a `cluster` in the configuration");
  }
  const ListenAddress address = TRY(ListenAddress::parse(options, config.has_tls()));
  // nohup must not keep a reload from arriving.
  std::signal(SIGHUP, SIG_DFL);
  return emulate ? serve_emulated(options, config, address) : serve_here(options, config, key, address);
}

}  // namespace mayfly::cli

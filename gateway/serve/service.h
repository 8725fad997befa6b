// `mayfly serve`, which runs a pool and a gateway as one service.
#pragma once

#include "lib/base/fd.h"
#include "lib/program/arguments.h"
#include "lib/program/config_update.h"
#include "lib/rules/address.h"
#include "pool/config.h"

namespace mayfly::serve {

struct ServeOptions {
  std::string listen = "127.0.0.1:7070";
  std::string config;
  std::string env_file;
  std::string url;
  std::string socket;
  std::string warm = "2";
  bool allows_plain_http = false;
  std::string replica;
  Words cluster_addresses;
};

struct ServeConfig {
  // Reads the file, if there is one, and the certificate that it names. Without `tenants` there is one
  // tenant, with `own_key`.
  static Result<ServeConfig> load(const std::string& path, const std::string& own_key);

  bool has_tls() const { return !update.certificate.empty(); }

  ConfigUpdate update;
  std::optional<pool::ClusterConfig> cluster;
  Words files;  // all that were read
  bool uses_own_key = false;
};

// Adds the addresses to the cluster's closed ranges. It fails for a public address that is in none of them,
// since that shows that the ranges are incomplete.
Result<> close_addresses(pool::ClusterConfig& cluster, const Words& addresses);

// A number, or a name that ends in a hyphen and one, as a StatefulSet's pods have.
Result<unsigned> parse_replica(const std::string& text);

struct ListenAddress {
  // Refuses one that others could reach, and whose keys they could read on the way.
  static Result<ListenAddress> parse(const ServeOptions& options, bool has_tls);

  // Fills in the port if it was 0.
  Result<Fd> listen();

  std::string url(bool has_tls) const;

  rules::Address address;
  std::uint16_t port = 0;
};

// In the form that every version of E2B's SDK accepts.
std::string make_key();
std::string hash_of_key(const std::string& key);

// Lines of NAME=VALUE for a shell. `key` may be empty. The last is always that of `last_client_variable`.
std::string client_variables(const std::string& url, const std::string& key);
inline constexpr std::string_view last_client_variable = "E2B_HTTP_VERSION=1.1\n";

// To the file that --write-env names, or else to `output`.
Result<> hand_out_variables(const ServeOptions& options, const std::string& lines, int output);

// Both return when the service has been told to stop, and has drained.
Result<int> serve_here(const ServeOptions& options, const ServeConfig& config, const std::string& own_key,
                       ListenAddress address);
Result<int> serve_emulated(const ServeOptions& options, const ServeConfig& config, ListenAddress address);

}  // namespace mayfly::serve

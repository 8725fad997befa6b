// The configuration file of a pool, and of `mayfly serve`. This is its only reader.
#pragma once

#include "lib/program/config_update.h"
#include "pool/ceilings.h"
#include "sandbox/machine/templates.h"

namespace mayfly::pool {

inline constexpr int config_format_version = 1;
inline constexpr std::size_t max_warm = 1024;

struct WarmSpec {
  std::string image;
  Shape shape;
  std::size_t count = 0;
  std::uint64_t disk = Limits().disk;  // a request for another size has the disk changed
};

struct Capacity {
  std::size_t sandboxes = 64;
  std::uint64_t memory = UINT64_MAX;  // the sum of the guests' sizes
  std::size_t clients = 4096;
  Duration queue_timeout = std::chrono::seconds(5);
};

struct ClusterConfig {
  std::string listen;
  std::vector<std::string> peers;  // the arguments of mayfly-peers
  std::string secret_file;
  std::vector<std::string> closed_ranges;
  // How long the other replicas, and whatever sends clients here, may take to learn of a change.
  Duration join_delay{};
  Duration leave_delay{};
};

// What only `mayfly serve` acts on. It reads the files that are named here.
struct ServiceConfig {
  GatewayConfig gateway;
  std::optional<std::string> certificate;  // these two come together
  std::optional<std::string> private_key;
  std::optional<std::string> tenants_file;
  std::optional<ClusterConfig> cluster;
  bool has_tenants = false;  // even if the list is empty
};

struct Config {
  // `warm_count` is for the default image and shape, or for the file's entries that give no count.
  static Result<Config> parse(std::string_view text, std::size_t warm_count);

  // Lowers the capacity until a full pool still has the descriptors to write changes back.
  Result<> fit_descriptors(std::uint64_t limit);

  std::vector<WarmSpec> warm;
  Capacity capacity;
  Duration drain_timeout = std::chrono::seconds(10);
  std::uint64_t checkpoint_quota = checkpoint::default_quota;
  bool pause_on_stop = false;
  bool wait_on_stop = false;
  std::vector<std::string> pull_from;  // registries, each perhaps with the start of a path
  std::uint64_t image_quota = 50 * GiB;
  std::string name;  // its socket, by which a pool knows the sandboxes that it paused when it stopped
  Ceilings ceilings;
  std::vector<Tenant> tenants;
  ServiceConfig service;
};

}  // namespace mayfly::pool

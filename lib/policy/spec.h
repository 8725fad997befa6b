// What a sandbox is asked to be. settings.h has the flags and the keys of a policy file that say it.
#pragma once

#include <cmath>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "lib/base/units.h"
#include "lib/policy/mounts.h"
#include "lib/rules/spec.h"

namespace mayfly {

// Each has a row in the table of settings, which gives it a ceiling and a place in the log.
struct Limits {
  bool has_part_of_a_cpu() const { return cpus != std::ceil(cpus); }

  double cpus = 1;
  std::uint64_t memory = 512 * MiB;
  std::uint64_t disk = 2 * GiB;
  std::uint64_t pids = 512;
  Duration timeout = std::chrono::minutes(10);
  std::optional<std::uint64_t> output;
  std::optional<std::uint64_t> disk_rate;  // bytes a second, each way
  std::optional<std::uint64_t> net_rate;
};

// A port of the guest's loopback, published on the host.
struct PortSpec {
  // [ADDRESS:]HOST_PORT:GUEST_PORT, with an IPv6 address in brackets.
  static Result<PortSpec> parse(std::string_view text);

  // ADDRESS:HOST_PORT.
  std::string host_side() const;

  std::string address = "127.0.0.1";
  std::uint16_t host_port = 0;  // 0 for any that is free
  std::uint16_t guest_port = 0;
};

// A mount that a client has packed.
struct SentDisk {
  std::string guest;
  bool writable = false;
  bool single_file = false;
  std::vector<std::string> chunks;  // their SHA-256, in order
  std::string left_out;             // see agent/mounts/left_out.h
};

// What has run in the checkpoint that a sandbox starts from.
struct SetupSpec {
  std::string command;              // shell text; empty for no set-up
  std::vector<std::string> inputs;  // globs: it runs again when these files change
  std::vector<std::string> allow_hosts;
};

inline constexpr std::uint64_t default_max_sent = 10 * GiB;

struct Spec {
  std::string from;  // a checkpoint, whose settings sandbox/checkpoint/saved_settings.h puts before these
  std::string image = "default";
  std::optional<std::string> entrypoint;
  std::string workdir;
  std::string user;
  std::vector<std::string> env;            // NAME=VALUE, or just NAME until take_from_environment()
  std::vector<std::string> plain_secrets;  // likewise
  std::vector<std::string> secret_from;    // NAME=TEXT. Only a client runs the text
  WorkspaceSpec workspace;
  EgressSpec egress;
  Limits limits;
  bool cold = false;
  std::string prewarm;
  std::string log;
  std::string name;
  std::map<std::string, std::string> labels;
  std::vector<PortSpec> ports;
  std::optional<Duration> sync_every;
  std::optional<Duration> idle_timeout;
  SetupSpec setup;

  // These are not settings. The pool fills them in for a request that came through a gateway.
  std::string tenant;
  std::vector<SentDisk> sent_disks;  // in place of mounts
  std::uint64_t blob_quota = default_max_sent;
};

inline constexpr std::size_t max_ports = 32;

// The rule for the names of sandboxes, and of what they hold.
Result<> check_name(std::string_view name);

// HOST:GUEST[:ro|:rw]. HOST may be relative.
Result<MountSpec> parse_mount(std::string_view text);

// NAME@HOST[,HOST]. The caller fills in the value.
Result<SecretSpec> parse_secret(std::string_view text);

// Refuses settings that contradict each other.
Result<> check_consistent(const Spec& spec);

// Fills in the values of secrets, and of variables that were only named, from this process's environment.
// A secret that is in `secret_from` gets a stand-in.
Result<> take_from_environment(Spec& spec);

// The same for the variables alone.
void take_variables(Spec& spec);

// The values of a spec's secrets, by name.
std::map<std::string, std::string> secret_values(const Spec& spec);
// Fills in the values of a spec's secrets from `values`. A copy inherits its secrets, but not their values.
Result<> fill_secrets(Spec& spec, const std::map<std::string, std::string>& values);

// The NAME of NAME=VALUE.
std::string variable_name(std::string_view entry);

// Adds NAME=VALUE, in place of any earlier entry of that name.
void set_variable(std::vector<std::string>& env, const std::string& entry);

}  // namespace mayfly

// A VM's configuration, and its JSON in Firecracker's format. Nothing here touches a file.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "devices/net.h"
#include "lib/base/json.h"
#include "vmm/rate_limits.h"

namespace mayfly::vmm {

inline constexpr unsigned max_vcpus = 32;

// As a backing: an empty drive, or a network interface with its cable out.
inline constexpr std::string_view no_backing = "none:";

// "fd:N" is a descriptor that came with the request.
inline constexpr std::string_view descriptor_prefix = "fd:";

struct MachineConfig {
  unsigned vcpu_count = 1;
  std::uint64_t mem_size_mib = 128;
  bool smt = false;
  bool transparent_huge_pages = false;
  bool track_dirty_pages = false;

  std::uint64_t memory_size() const { return mem_size_mib << 20; }
};

struct BootSource {
  std::string kernel_image_path;
  std::optional<std::string> initrd_path;
  std::optional<std::string> boot_args;
};

struct LayerPaths {
  std::string extents;
  std::vector<std::string> files;
};

struct Drive {
  std::string id;
  std::string path;
  bool is_root_device = false;
  bool is_read_only = false;
  bool writeback = false;
  bool discard = false;
  std::optional<std::string> partuuid;
  devices::RateLimit rate_limit;
  std::optional<LayerPaths> layers;  // no snapshot keeps these
};

struct Interface {
  std::string id;
  std::string host_dev_name;
  devices::Net::Options options;
};

struct VsockConfig {
  std::uint32_t guest_cid = 0;
  std::string uds_path;
};

struct BalloonConfig {
  bool deflate_on_oom = false;  // means nothing for a balloon that stays empty
  bool free_page_reporting = false;
};

struct VmConfig {
  // These replace the one with the same id.
  void set_drive(const Drive& drive);
  void set_interface(const Interface& interface);

  // The position in `drives` or `interfaces`.
  Result<std::size_t> find_drive(const std::string& id) const;
  Result<std::size_t> find_interface(const std::string& id) const;

  std::size_t device_count() const;

  // The rules that span devices.
  Result<> check() const;

  MachineConfig machine;
  std::optional<BootSource> boot_source;
  std::vector<Drive> drives;  // as the guest finds them: the root device first
  std::vector<Interface> interfaces;
  std::optional<VsockConfig> vsock;
  bool entropy = false;
  devices::RateLimit entropy_limit;
  std::optional<BalloonConfig> balloon;
  DriveLimits drive_limits;
};

// Each refuses, by name, a field that is unknown or that cannot be honoured.
// With `base`, every field of the machine is optional.
Result<MachineConfig> parse_machine(JsonObject fields, const std::optional<MachineConfig>& base = {});
Result<BootSource> parse_boot_source(JsonObject fields);
Result<Drive> parse_drive(JsonObject fields);
Result<Interface> parse_interface(JsonObject fields);
Result<VsockConfig> parse_vsock(JsonObject fields);
Result<devices::RateLimit> parse_entropy(JsonObject fields);
Result<BalloonConfig> parse_balloon(JsonObject fields);

// Empty if `fields` has no such key.
Result<std::optional<LayerPaths>> parse_layer_paths(JsonObject& fields, const std::string& key);

// Parses a configuration file, or what GET /vm/config gives. A section that the caller has already looked up
// in `fields` is not refused as unknown.
Result<VmConfig> parse_vm_config(JsonObject fields);

std::string to_json(const MachineConfig& machine);
std::string to_json(const VmConfig& config);

// For fields that Firecracker has and we lack.
void refuse_if_present(JsonObject& fields, const std::string& key);

// The field's position in `supported`; 0 if it is missing.
std::size_t choice(JsonObject& fields, const std::string& key, const std::vector<std::string>& supported);

}  // namespace mayfly::vmm

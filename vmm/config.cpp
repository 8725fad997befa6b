#include "vmm/config.h"

#include <algorithm>

#include "lib/base/bytes.h"
#include "lib/base/text.h"
#include "vmm/layout.h"

namespace mayfly::vmm {
namespace {

constexpr std::uint64_t max_mem_size_mib = 1 << 20;
constexpr std::string_view unsupported = "mayfly-vmm does not support this";

std::string identifier(JsonObject& fields, const std::string& key) {
  std::string id = fields.text(key).value_or("");
  const auto is_allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '-'; };
  if (id.empty() || id.size() > 64 || !std::ranges::all_of(id, is_allowed)) {
    fields.refuse(key, "expected 1 to 64 letters, digits, underscores and hyphens");
  }
  return id;
}

std::optional<devices::MacAddress> parse_mac(std::string_view text) {
  devices::MacAddress mac{};
  const auto parts = split(text, ':');
  if (parts.size() != mac.size()) return std::nullopt;
  for (std::size_t i = 0; i < mac.size(); ++i) {
    const auto byte = from_hex(to_lower(parts[i]));
    if (!byte || byte->size() != 1) return std::nullopt;
    mac[i] = (*byte)[0];
  }
  return mac;
}

template <typename Device>
std::size_t position_of(const std::vector<Device>& devices, const std::string& id) {
  return std::ranges::find(devices, id, &Device::id) - devices.begin();
}

template <typename Device>
void replace_or_append(std::vector<Device>& devices, const Device& device) {
  const std::size_t position = position_of(devices, device.id);
  if (position == devices.size()) devices.emplace_back();
  devices[position] = device;
}

std::string optional_member(const char* key, const std::optional<std::string>& text) {
  return text ? fmt::format(R"(,"{}":{})", key, quote_json(*text)) : "";
}

std::string to_json(const BootSource& source) {
  return fmt::format(R"({{"kernel_image_path":{}{}{}}})", quote_json(source.kernel_image_path),
                     optional_member("initrd_path", source.initrd_path),
                     optional_member("boot_args", source.boot_args));
}

std::string to_json(const Drive& drive) {
  return fmt::format(R"({{"drive_id":"{}","path_on_host":{},"is_root_device":{},"is_read_only":{},)"
                     R"("cache_type":"{}","io_engine":"Sync"{}{}{}}})",
                     drive.id, quote_json(drive.path), drive.is_root_device, drive.is_read_only,
                     drive.writeback ? "Writeback" : "Unsafe", drive.discard ? R"(,"discard":true)" : "",
                     optional_member("partuuid", drive.partuuid),
                     rate_limiter_member("rate_limiter", drive.rate_limit));
}

std::string to_json(const Interface& interface) {
  std::optional<std::string> mac;
  if (interface.options.mac) {
    mac = to_hex(bytes_of(*interface.options.mac));
    for (std::size_t at = 2; at < mac->size(); at += 3) mac->insert(at, ":");
  }
  return fmt::format(R"({{"iface_id":"{}","host_dev_name":{}{}{}{}{}}})", interface.id,
                     quote_json(interface.host_dev_name), optional_member("guest_mac", mac),
                     interface.options.mtu ? fmt::format(R"(,"mtu":{})", *interface.options.mtu) : "",
                     rate_limiter_member("rx_rate_limiter", interface.options.rx_limit),
                     rate_limiter_member("tx_rate_limiter", interface.options.tx_limit));
}

template <typename Device>
std::string to_json_array(const std::vector<Device>& devices) {
  std::vector<std::string> items;
  items.reserve(devices.size());
  for (const Device& device : devices) items.push_back(to_json(device));
  return "[" + join(items, ",") + "]";
}

}  // namespace

void refuse_if_present(JsonObject& fields, const std::string& key) {
  if (fields.find(key) != nullptr) fields.refuse(key, unsupported);
}

std::size_t choice(JsonObject& fields, const std::string& key, const std::vector<std::string>& supported) {
  const auto found = std::ranges::find(supported, fields.text(key).value_or(supported[0]));
  if (found != supported.end()) return found - supported.begin();
  fields.refuse(key, "mayfly-vmm supports only " + join(supported, " or "));
  return 0;
}

void VmConfig::set_drive(const Drive& drive) {
  replace_or_append(drives, drive);
  std::ranges::stable_partition(drives, &Drive::is_root_device);
}

void VmConfig::set_interface(const Interface& interface) { replace_or_append(interfaces, interface); }

Result<std::size_t> VmConfig::find_drive(const std::string& id) const {
  if (const std::size_t position = position_of(drives, id); position < drives.size()) return position;
  return fail("drive_id: there is no drive '{}'", id);
}

Result<std::size_t> VmConfig::find_interface(const std::string& id) const {
  if (const std::size_t position = position_of(interfaces, id); position < interfaces.size()) return position;
  return fail("iface_id: there is no network interface '{}'", id);
}

std::size_t VmConfig::device_count() const {
  return drives.size() + interfaces.size() + (vsock ? 1 : 0) + (entropy ? 1 : 0) + (balloon ? 1 : 0);
}

Result<> VmConfig::check() const {
  if (device_count() > layout::max_virtio_devices) {
    return fail("a VM has room for {} devices", layout::max_virtio_devices);
  }
  if (drives.size() > 1 && drives[1].is_root_device) {
    return fail("is_root_device: '{}' and '{}' cannot both be the root device", drives[0].id, drives[1].id);
  }
  for (const Interface& interface : interfaces) {
    const auto has_same_mac = [&](const Interface& other) {
      return other.options.mac == interface.options.mac;
    };
    if (interface.options.mac && std::ranges::count_if(interfaces, has_same_mac) > 1) {
      return fail("guest_mac: '{}' has this address already", interface.id);
    }
  }
  return {};
}

Result<MachineConfig> parse_machine(JsonObject fields, const std::optional<MachineConfig>& base) {
  if (!base) fields.require({"vcpu_count", "mem_size_mib"});
  MachineConfig machine = base.value_or(MachineConfig{});
  machine.vcpu_count =
      static_cast<unsigned>(fields.integer("vcpu_count", 1, max_vcpus).value_or(machine.vcpu_count));
  machine.mem_size_mib = fields.integer("mem_size_mib", 1, max_mem_size_mib).value_or(machine.mem_size_mib);
  machine.smt = fields.boolean("smt").value_or(machine.smt);
  if (fields.find("huge_pages") != nullptr) {
    machine.transparent_huge_pages = choice(fields, "huge_pages", {"None", "Transparent"}) == 1;
  }
  choice(fields, "cpu_template", {"None"});
  machine.track_dirty_pages = fields.boolean("track_dirty_pages").value_or(machine.track_dirty_pages);
  if (machine.smt && machine.vcpu_count > 1 && machine.vcpu_count % 2 != 0) {
    fields.refuse("vcpu_count", "with smt it must be 1 or even");
  }
  TRY(fields.finish());
  return machine;
}

Result<BootSource> parse_boot_source(JsonObject fields) {
  fields.require({"kernel_image_path"});
  BootSource source{.kernel_image_path = fields.text("kernel_image_path").value_or(""),
                    .initrd_path = fields.text("initrd_path"),
                    .boot_args = fields.text("boot_args")};
  TRY(fields.finish());
  return source;
}

Result<Drive> parse_drive(JsonObject fields) {
  refuse_if_present(fields, "socket");
  fields.require({"drive_id", "path_on_host", "is_root_device"});
  Drive drive{.id = identifier(fields, "drive_id"),
              .path = fields.text("path_on_host").value_or(""),
              .is_root_device = fields.boolean("is_root_device").value_or(false),
              .is_read_only = fields.boolean("is_read_only").value_or(false),
              .writeback = choice(fields, "cache_type", {"Unsafe", "Writeback"}) == 1,
              .discard = fields.boolean("discard").value_or(false)};
  if (drive.discard && drive.is_read_only) fields.refuse("discard", "the drive is read-only");
  // It goes into the kernel's command line, where a space would start another argument.
  if (fields.find("partuuid") != nullptr) drive.partuuid = identifier(fields, "partuuid");
  choice(fields, "io_engine", {"Sync"});
  drive.layers = TRY(parse_layer_paths(fields, "layers"));
  drive.rate_limit = TRY(parse_rate_limiter(fields, "rate_limiter"));
  TRY(fields.finish());
  return drive;
}

Result<Interface> parse_interface(JsonObject fields) {
  fields.require({"iface_id", "host_dev_name"});
  Interface interface {
    .id = identifier(fields, "iface_id"), .host_dev_name = fields.text("host_dev_name").value_or("")
  };
  if (const auto mac = fields.text("guest_mac")) {
    interface.options.mac = parse_mac(*mac);
    if (!interface.options.mac) fields.refuse("guest_mac", "expected an address like 06:00:ac:10:00:02");
  }
  if (const auto mtu = fields.integer("mtu", 68, UINT16_MAX))
    interface.options.mtu = static_cast<std::uint16_t>(*mtu);
  interface.options.rx_limit = TRY(parse_rate_limiter(fields, "rx_rate_limiter"));
  interface.options.tx_limit = TRY(parse_rate_limiter(fields, "tx_rate_limiter"));
  TRY(fields.finish());
  return interface;
}

Result<VsockConfig> parse_vsock(JsonObject fields) {
  fields.require({"guest_cid", "uds_path"});
  fields.text("vsock_id");  // older clients send it; with one device, it names nothing
  VsockConfig vsock{
      .guest_cid = static_cast<std::uint32_t>(fields.integer("guest_cid", 3, UINT32_MAX - 1).value_or(0)),
      .uds_path = fields.text("uds_path").value_or("")};
  TRY(fields.finish());
  return vsock;
}

Result<devices::RateLimit> parse_entropy(JsonObject fields) {
  const devices::RateLimit limit = TRY(parse_rate_limiter(fields, "rate_limiter"));
  TRY(fields.finish());
  return limit;
}

Result<BalloonConfig> parse_balloon(JsonObject fields) {
  fields.require({"amount_mib", "deflate_on_oom"});
  for (const char* key : {"amount_mib", "stats_polling_interval_s"}) {
    if (fields.integer(key, 0).value_or(0) != 0) fields.refuse(key, "mayfly-vmm supports only 0");
  }
  if (fields.boolean("free_page_hinting") == true) fields.refuse("free_page_hinting", unsupported);
  const BalloonConfig balloon{fields.boolean("deflate_on_oom").value_or(false),
                              fields.boolean("free_page_reporting").value_or(false)};
  TRY(fields.finish());
  return balloon;
}

Result<VmConfig> parse_vm_config(JsonObject fields) {
  VmConfig config;
  if (const Json* section = fields.find("machine-config")) {
    config.machine = TRY(parse_machine(JsonObject(*section, "machine-config")));
  }
  if (const Json* section = fields.find("boot-source")) {
    config.boot_source = TRY(parse_boot_source(JsonObject(*section, "boot-source")));
  }
  for (const Json* item : fields.array("drives")) {
    const Drive drive = TRY(parse_drive(JsonObject(*item, fmt::format("drives[{}]", config.drives.size()))));
    if (config.find_drive(drive.id)) return fail("drives: '{}' is there twice", drive.id);
    config.set_drive(drive);
    TRY(config.check());
  }
  for (const Json* item : fields.array("network-interfaces")) {
    const std::string where = fmt::format("network-interfaces[{}]", config.interfaces.size());
    const Interface interface = TRY(parse_interface(JsonObject(*item, where)));
    if (config.find_interface(interface.id))
      return fail("network-interfaces: '{}' is there twice", interface.id);
    config.set_interface(interface);
    TRY(config.check());
  }
  if (const Json* section = fields.find("vsock"))
    config.vsock = TRY(parse_vsock(JsonObject(*section, "vsock")));
  if (const Json* section = fields.find("entropy")) {
    config.entropy_limit = TRY(parse_entropy(JsonObject(*section, "entropy")));
    config.entropy = true;
  }
  if (const Json* section = fields.find("balloon"))
    config.balloon = TRY(parse_balloon(JsonObject(*section, "balloon")));
  if (const Json* section = fields.find("drive-limits"))
    config.drive_limits = TRY(parse_drive_limits(JsonObject(*section, "drive-limits")));
  for (const char* key : {"cpu-config", "memory-hotplug", "mmds-config"}) refuse_if_present(fields, key);
  if (!fields.array("pmem").empty()) fields.refuse("pmem", unsupported);
  TRY(fields.finish());
  TRY(config.check());
  return config;
}

std::string to_json(const MachineConfig& machine) {
  return fmt::format(
      R"({{"vcpu_count":{},"mem_size_mib":{},"smt":{},"track_dirty_pages":{},"huge_pages":"{}"}})",
      machine.vcpu_count, machine.mem_size_mib, machine.smt, machine.track_dirty_pages,
      machine.transparent_huge_pages ? "Transparent" : "None");
}

std::string to_json(const VmConfig& config) {
  std::string json =
      fmt::format(R"({{"machine-config":{},"drives":{},"network-interfaces":{})", to_json(config.machine),
                  to_json_array(config.drives), to_json_array(config.interfaces));
  if (config.boot_source) json += R"(,"boot-source":)" + to_json(*config.boot_source);
  if (config.vsock) {
    json += fmt::format(R"(,"vsock":{{"guest_cid":{},"uds_path":{}}})", config.vsock->guest_cid,
                        quote_json(config.vsock->uds_path));
  }
  if (config.entropy) {
    std::string limiter = rate_limiter_member("rate_limiter", config.entropy_limit);
    json += R"(,"entropy":{)" + limiter.erase(0, 1) + "}";
  }
  if (config.balloon) {
    json += fmt::format(R"(,"balloon":{{"amount_mib":0,"deflate_on_oom":{},"free_page_reporting":{}}})",
                        config.balloon->deflate_on_oom, config.balloon->free_page_reporting);
  }
  return json + drive_limits_member(config.drive_limits) + "}";
}

}  // namespace mayfly::vmm

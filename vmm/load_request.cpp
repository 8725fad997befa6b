#include "vmm/load_request.h"

namespace mayfly::vmm {
namespace {

using Overrides = std::map<std::string, std::string>;

Result<Overrides> parse_overrides(JsonObject& fields, const char* key, const char* id_key,
                                  const char* value_key, LoadRequest* with_layers = nullptr) {
  Overrides overrides;
  for (const Json* item : fields.array(key)) {
    JsonObject entry(*item, fmt::format("{}[{}]", key, overrides.size()));
    entry.require({id_key, value_key});
    const auto id = entry.text(id_key);
    const auto value = entry.text(value_key);
    if (with_layers != nullptr && id)
      with_layers->drive_layers[*id] = TRY(parse_layer_paths(entry, "layers"));
    TRY(entry.finish());
    if (!overrides.emplace(*id, *value).second) return fail("{}: '{}' is there twice", key, *id);
  }
  return overrides;
}

Result<std::optional<std::string>> parse_memory_path(JsonObject& fields, bool has_layers) {
  const auto plain = fields.text("mem_file_path");
  const Json* section = fields.find("mem_backend");
  if (plain ? section != nullptr : section == nullptr && !has_layers)
    fields.refuse("mem_backend", "give either this or mem_file_path");
  if (section == nullptr) return plain;
  JsonObject backend(*section, "mem_backend");
  backend.require({"backend_type", "backend_path"});
  choice(backend, "backend_type", {"File"});
  const auto path = backend.text("backend_path");
  TRY(backend.finish());
  return path;
}

// "fd:N" in a saved configuration meant a descriptor of some request long gone.
Result<> check_reopenable(const std::string& backing, std::string_view device, std::string_view field) {
  if (!backing.starts_with(descriptor_prefix)) return {};
  return fail("{} was given as a descriptor, so it needs a new backing in {}", device, field);
}

}  // namespace

Result<LoadRequest> parse_load_request(JsonObject fields) {
  fields.require({"snapshot_path"});
  LoadRequest request{.snapshot_path = fields.text("snapshot_path").value_or(""),
                      .resume = fields.boolean("resume_vm").value_or(false),
                      .advance_clock = fields.boolean("clock_realtime").value_or(false)};
  request.memory_layers = TRY(parse_layer_paths(fields, "mem_layers"));
  request.memory_path = TRY(parse_memory_path(fields, request.memory_layers.has_value()));
  request.huge_pages =
      static_cast<HugePages>(choice(fields, "huge_pages", {"Snapshot", "None", "Transparent"}));
  request.prefetch_path = fields.text("prefetch_path");
  request.drive_paths = TRY(parse_overrides(fields, "drive_overrides", "drive_id", "path_on_host", &request));
  request.tap_names = TRY(parse_overrides(fields, "network_overrides", "iface_id", "host_dev_name"));
  if (const Json* section = fields.find("vsock_override")) {
    JsonObject vsock(*section, "vsock_override");
    vsock.require({"uds_path"});
    request.vsock_path = vsock.text("uds_path");
    TRY(vsock.finish());
  }
  for (const char* key : {"track_dirty_pages", "enable_diff_snapshots"})
    request.track_dirty_pages |= fields.boolean(key).value_or(false);
  TRY(fields.finish());
  return request;
}

Result<> apply_overrides(const LoadRequest& request, VmConfig& config) {
  config.machine.track_dirty_pages = request.track_dirty_pages;
  if (request.huge_pages != HugePages::as_saved)
    config.machine.transparent_huge_pages = request.huge_pages == HugePages::transparent;
  for (const auto& [id, path] : request.drive_paths) config.drives[TRY(config.find_drive(id))].path = path;
  for (const auto& [id, layers] : request.drive_layers)
    config.drives[TRY(config.find_drive(id))].layers = layers;
  for (const auto& [id, name] : request.tap_names)
    config.interfaces[TRY(config.find_interface(id))].host_dev_name = name;
  if (request.vsock_path) {
    if (!config.vsock) return fail("vsock_override: the snapshot has no vsock device");
    config.vsock->uds_path = *request.vsock_path;
  }
  for (const Drive& drive : config.drives) {
    if (request.drive_paths.contains(drive.id)) continue;
    TRY(check_reopenable(drive.path, fmt::format("the drive '{}'", drive.id), "drive_overrides"));
  }
  for (const Interface& interface : config.interfaces) {
    if (request.tap_names.contains(interface.id)) continue;
    TRY(check_reopenable(interface.host_dev_name, fmt::format("the tap of '{}'", interface.id),
                         "network_overrides"));
  }
  if (!config.vsock || request.vsock_path) return {};
  return check_reopenable(config.vsock->uds_path, "the vsock's socket", "vsock_override");
}

}  // namespace mayfly::vmm

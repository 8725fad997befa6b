#include "vmm/instance.h"

#include "lib/base/version.h"
#include "snapshot/state_file.h"

namespace mayfly::vmm {
namespace {

// How long a slow reader of the console may delay the end of the process.
constexpr Duration console_timeout = std::chrono::seconds(2);

Result<> check_same_id(std::string_view field, const std::string& in_body, const std::string& in_path) {
  if (in_body == in_path) return {};
  return fail("{}: '{}' is not the '{}' of the path", field, in_body, in_path);
}

// A tap or a socket that we hold cannot be opened a second time.
bool names_same_backing(const std::string& old_name, const std::string& new_name) {
  return old_name == new_name && !new_name.starts_with(descriptor_prefix);
}

Result<VmState> read_state_file(const devices::Disk& file) {
  if (file.size > snapshot::max_state_file_size)
    return fail("snapshot_path: it is too large to be a state file");
  std::string bytes(file.size, '\0');
  auto state = read_at(file.file.get(), 0, bytes).and_then([&bytes] { return decode_state(bytes); });
  if (!state) return in_context("snapshot_path", state.error());
  return state;
}

Result<snapshot::Mapping> map_memory(Opener& opener, const LoadRequest& load, std::uint64_t size) {
  devices::Disk file;
  if (load.memory_path) file = TRY(opener.disk("the memory file", *load.memory_path));
  if (file.file && file.size != size) {
    return fail("the memory file is truncated or not this snapshot's: it has {} bytes, and the guest has {}",
                file.size, size);
  }
  auto ram = TRY(file.file ? snapshot::Mapping::copy_on_write(file.file.get(), size)
                           : snapshot::Mapping::zeroed(size));
  if (load.memory_layers) TRY(ram.lay_over(TRY(open_layers(opener, *load.memory_layers, size))));
  return ram;
}

}  // namespace

std::string Instance::describe_memory() const {
  return fmt::format(R"({{"host_address":{}}})",
                     vm_ ? reinterpret_cast<std::uintptr_t>(vm_->ram().data()) : 0);
}

std::string Instance::describe() const {
  const char* state = !vm_ ? "Not started" : vm_->is_paused() ? "Paused" : "Running";
  return fmt::format(R"({{"app_name":"mayfly-vmm","id":{},"state":"{}","vmm_version":"{}"}})",
                     quote_json(id_), state, MAYFLY_VERSION);
}

Result<VmConfig> Instance::changed(const std::function<void(VmConfig&)>& change) const {
  VmConfig config = config_;
  change(config);
  TRY(config.check());
  return config;
}

void Instance::commit(VmConfig config) {
  config_ = std::move(config);
  is_configured_ = true;
}

Result<> Instance::put_boot_source(Request& request) {
  const BootSource source = TRY(parse_boot_source(request.body));
  TRY(request.opener.boot_source(source, backings_));
  commit(TRY(changed([&](VmConfig& config) { config.boot_source = source; })));
  return {};
}

Result<> Instance::put_machine(Request& request) {
  const MachineConfig machine = TRY(parse_machine(request.body));
  commit(TRY(changed([&](VmConfig& config) { config.machine = machine; })));
  return {};
}

Result<> Instance::patch_machine(Request& request) {
  const MachineConfig machine = TRY(parse_machine(request.body, config_.machine));
  commit(TRY(changed([&](VmConfig& config) { config.machine = machine; })));
  return {};
}

Result<> Instance::put_drive(Request& request) {
  const Drive drive = TRY(parse_drive(request.body));
  TRY(check_same_id("drive_id", drive.id, request.id));
  VmConfig next = TRY(changed([&](VmConfig& config) { config.set_drive(drive); }));
  backings_.disks[drive.id] = TRY(request.opener.drive(drive));
  commit(std::move(next));
  return {};
}

Result<> Instance::put_interface(Request& request) {
  const Interface interface = TRY(parse_interface(request.body));
  TRY(check_same_id("iface_id", interface.id, request.id));
  VmConfig next = TRY(changed([&](VmConfig& config) { config.set_interface(interface); }));
  const auto old = config_.find_interface(interface.id);
  if (!old || !names_same_backing(config_.interfaces[*old].host_dev_name, interface.host_dev_name)) {
    backings_.taps[interface.id] = TRY(request.opener.tap(interface.host_dev_name));
  }
  commit(std::move(next));
  return {};
}

Result<> Instance::put_vsock(Request& request) {
  const VsockConfig vsock = TRY(parse_vsock(request.body));
  VmConfig next = TRY(changed([&](VmConfig& config) { config.vsock = vsock; }));
  if (!config_.vsock || !names_same_backing(config_.vsock->uds_path, vsock.uds_path)) {
    backings_.vsock = TRY(request.opener.vsock_listener(vsock.uds_path));
  }
  commit(std::move(next));
  return {};
}

Result<> Instance::put_entropy(Request& request) {
  const devices::RateLimit limit = TRY(parse_entropy(request.body));
  commit(TRY(changed([&](VmConfig& config) {
    config.entropy = true;
    config.entropy_limit = limit;
  })));
  return {};
}

Result<> Instance::put_balloon(Request& request) {
  const BalloonConfig balloon = TRY(parse_balloon(request.body));
  commit(TRY(changed([&](VmConfig& config) { config.balloon = balloon; })));
  return {};
}

Result<> Instance::put_drive_limits(Request& request) {
  const DriveLimits limits = TRY(parse_drive_limits(request.body));
  commit(TRY(changed([&](VmConfig& config) { config.drive_limits = limits; })));
  if (vm_) vm_->board().limit_all_drives(limits);
  return {};
}

Result<> Instance::put_logger(Request& request) { return log_.configure(request.body, request.opener); }

Result<> Instance::put_metrics(Request& request) {
  return metrics_.configure(request.body, request.opener, id_);
}

Result<> Instance::boot_from_file(const Json& file) {
  JsonObject sections(file);
  const Json* logger = sections.find("logger");
  const Json* metrics = sections.find("metrics");
  sections.require({"boot-source"});
  commit(TRY(parse_vm_config(sections)));
  Opener opener;
  if (logger != nullptr) TRY(log_.configure(JsonObject(*logger, "logger"), opener));
  if (metrics != nullptr) TRY(metrics_.configure(JsonObject(*metrics, "metrics"), opener, id_));
  backings_ = TRY(opener.everything(config_));
  return boot();
}

Result<> Instance::act(Request& request) {
  request.body.require({"action_type"});
  const std::size_t action =
      choice(request.body, "action_type", {"InstanceStart", "SendCtrlAltDel", "FlushMetrics"});
  TRY(request.body.finish());
  if (action == 0) return boot();
  if (action == 1) return send_ctrl_alt_del();
  if (!metrics_.is_configured()) return fail("there is nowhere to flush metrics to: PUT /metrics first");
  flush_metrics();
  return {};
}

Result<> Instance::send_ctrl_alt_del() {
  if (!vm_) return fail("the VM has not started");
  if (vm_->board().keyboard().press_ctrl_alt_del()) return {};
  return fail("the guest does not read its keyboard: it is paused, is still booting, or has no i8042 driver");
}

Result<> Instance::boot() {
  if (vm_) return fail("the VM has started already");
  if (!config_.boot_source) return fail("there is no kernel to start: PUT /boot-source first");
  Backings copies = TRY(backings_.duplicate());  // a start that fails can be tried again
  auto vm = TRY(Vm::boot(config_, copies));
  backings_ = {.vsock = {.file = std::move(backings_.vsock.file)}};
  TRY(start(std::move(vm)));
  vm_->resume();
  log_.write(Log::Level::info, "vm", "booted");
  return {};
}

Result<> Instance::start(std::unique_ptr<Vm> vm) {
  vm_ = std::move(vm);
  auto started = vm_->start(ending_, use_seccomp_);
  if (!started) ending_.set({exit_failure, started.error().message});
  return started;
}

Result<> Instance::load_snapshot(Request& request) {
  if (is_configured_)
    return fail("a snapshot can be loaded only before anything but the logger and metrics is set");
  const LoadRequest load = TRY(parse_load_request(request.body));
  VmState state = TRY(read_state_file(TRY(request.opener.disk("snapshot_path", load.snapshot_path))));
  TRY(apply_overrides(load, state.config));
  std::vector<PageRange> wanted;
  if (load.prefetch_path)
    wanted = TRY(read_page_ranges(TRY(request.opener.disk("prefetch_path", *load.prefetch_path)),
                                  state.config.machine.memory_size()));
  Backings backings = TRY(request.opener.everything(state.config));
  auto ram = TRY(map_memory(request.opener, load, state.config.machine.memory_size()));
  auto vm = TRY(Vm::restore(state, std::move(ram), backings, load));
  vm->prefetch(wanted);
  backings_ = std::move(backings);
  commit(std::move(state.config));
  TRY(start(std::move(vm)));
  if (load.resume) vm_->resume();
  log_.write(Log::Level::info, "vm", "restored");
  return {};
}

Result<> Instance::patch_drive(Request& request) {
  request.body.require({"drive_id"});
  const auto id = request.body.text("drive_id");
  const auto path = request.body.text("path_on_host");
  const auto layer_paths = TRY(parse_layer_paths(request.body, "layers"));
  const auto marks_path = request.body.text("read_marks_path");
  if (layer_paths || marks_path) request.body.require({"path_on_host"});
  const devices::RateLimit changes = TRY(parse_rate_limiter(request.body, "rate_limiter"));
  TRY(request.body.finish());
  TRY(check_same_id("drive_id", *id, request.id));
  const std::size_t position = TRY(config_.find_drive(*id));
  Drive drive = config_.drives[position];
  if (path) {
    drive.path = *path;
    drive.layers = layer_paths;
    devices::Disk disk = TRY(request.opener.drive(drive));
    if (marks_path) disk.read_marks = TRY(map_read_marks(request.opener, *marks_path, disk.size));
    TRY(vm_->board().replace_disk(position, std::move(disk)));
  }
  if (!changes.is_empty()) vm_->board().limit_drive(position, changes);
  drive.rate_limit.change(changes);
  config_.drives[position] = drive;
  return {};
}

Result<> Instance::patch_interface(Request& request) {
  request.body.require({"iface_id"});
  const auto id = request.body.text("iface_id");
  const auto name = request.body.text("host_dev_name");
  const devices::RateLimit rx_changes = TRY(parse_rate_limiter(request.body, "rx_rate_limiter"));
  const devices::RateLimit tx_changes = TRY(parse_rate_limiter(request.body, "tx_rate_limiter"));
  TRY(request.body.finish());
  TRY(check_same_id("iface_id", *id, request.id));
  const std::size_t position = TRY(config_.find_interface(*id));
  Interface& interface = config_.interfaces[position];
  if (name && !names_same_backing(interface.host_dev_name, *name)) {
    TRY(vm_->board().plug_tap(position, TRY(request.opener.tap(*name))));
    interface.host_dev_name = *name;
  }
  vm_->board().limit_interface(position, rx_changes, tx_changes);
  interface.options.rx_limit.change(rx_changes);
  interface.options.tx_limit.change(tx_changes);
  return {};
}

Result<> Instance::patch_vm(Request& request) {
  request.body.require({"state"});
  const bool is_pause = choice(request.body, "state", {"Paused", "Resumed"}) == 0;
  TRY(request.body.finish());
  is_pause ? vm_->pause() : vm_->resume();
  log_.write(Log::Level::info, "vm", is_pause ? "paused" : "resumed");
  return {};
}

Result<> Instance::put_dirty_pages(Request& request) {
  const auto path = request.body.text("ranges_path");
  TRY(request.body.finish());
  std::vector<Range> ranges;
  if (path) ranges = TRY(read_ranges(request.opener, *path, config_.machine.memory_size()));
  TRY(vm_->track_dirty_pages(ranges));
  config_.machine.track_dirty_pages = true;
  return {};
}

Result<> Instance::create_snapshot(Request& request) {
  request.body.require({"snapshot_path", "mem_file_path"});
  const auto state_path = request.body.text("snapshot_path");
  const auto memory_path = request.body.text("mem_file_path");
  const auto changes_path = request.body.text("changes_path");
  const bool is_diff = choice(request.body, "snapshot_type", {"Full", "Diff"}) == 1;
  request.body.boolean("sync_snapshot_files");  // the files are flushed either way
  TRY(request.body.finish());
  if (*state_path == *memory_path) return fail("snapshot_path and mem_file_path must differ");
  if (changes_path == state_path || changes_path == memory_path)
    return fail("changes_path must differ from the snapshot's files");
  if (is_diff && !config_.machine.track_dirty_pages) return fail("a Diff snapshot needs track_dirty_pages");
  // Firecracker would merge the pages into that file. To replace it would lose all the others.
  if (is_diff && !memory_path->starts_with(descriptor_prefix) && open_file(*memory_path, O_PATH))
    return fail("{} exists, and a Diff snapshot's memory needs a new file", *memory_path);
  if (!vm_->is_paused()) return fail("the VM is running: pause it first, with PATCH /vm");
  if (ending_.get()) return fail("the guest has ended");
  auto state_file = TRY(request.opener.output("snapshot_path", *state_path));
  auto memory_file = TRY(request.opener.output("mem_file_path", *memory_path));
  SnapshotOutput output{std::move(state_file), std::move(memory_file), std::nullopt, is_diff};
  if (changes_path) output.changes.emplace(TRY(request.opener.output("changes_path", *changes_path)));
  TRY(vm_->save(config_, std::move(output)));
  log_.write(Log::Level::info, "vm", "saved");
  return {};
}

void Instance::flush_metrics() { metrics_.write(vm_ ? vm_->metrics() : ""); }

void Instance::finish(const Ending& ending) {
  if (vm_) vm_->board().console().drain(after(console_timeout));
  if (metrics_.is_configured()) flush_metrics();
  log_.write(ending.status == 0 ? Log::Level::info : Log::Level::error, "vm",
             ending.status == 0 ? "the guest rebooted or powered off" : ending.message);
}

}  // namespace mayfly::vmm

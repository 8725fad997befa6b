#include "vmm/vm_state.h"

#include "snapshot/state_file.h"
#include "vmm/layout.h"
#include "vmm/read_json.h"

namespace mayfly::vmm {
namespace {

// These are stored as their bytes. A change to one is a new version of the format.
static_assert(sizeof(ChipsetState) == 1576);
static_assert(sizeof(VcpuState::Registers) == 2072);
static_assert(sizeof(kvm_cpuid_entry2) == 40);
static_assert(sizeof(kvm_msr_entry) == 16);
static_assert(sizeof(devices::SerialState) == 73);
static_assert(sizeof(devices::KeyboardState) == 19);
static_assert(sizeof(devices::MmioRegisters) == 144);

void list_fields(auto& file, auto& config_json, auto& state) {
  const auto plain = [&file](auto& item) { file.field(item); };
  file.field(config_json);
  file.field(state.stamp);
  file.field(state.chipset);
  file.list(state.vcpus, max_vcpus, [&](auto& vcpu) {
    file.list(vcpu.cpuid, max_cpuid_entries, plain);
    file.field(vcpu.registers);
    file.field(vcpu.xsave);
    file.list(vcpu.msrs, max_msrs, plain);
  });
  file.field(state.board.serial);
  file.list(state.board.virtio, layout::max_virtio_devices, [&](auto& device) {
    file.field(device.type);
    file.field(device.registers);
    file.field(device.interrupt_status);
    file.field(device.config_generation);
    file.field(device.config_space);
    file.field(device.device);
  });
}

}  // namespace

std::string encode_state(const VmState& state) {
  snapshot::Writer writer;
  const std::string config_json = to_json(state.config);
  list_fields(writer, config_json, state);
  return writer.finish();
}

Result<VmState> decode_state(std::string_view file) {
  snapshot::Reader reader = TRY(snapshot::Reader::open(file));
  std::string config_json;
  VmState state;
  list_fields(reader, config_json, state);
  TRY(reader.finish());
  TRY(read_json(config_json, [&state](const Json& json) -> Result<> {
    state.config = TRY(parse_vm_config(JsonObject(json)));
    return {};
  }));
  if (state.config.boot_source || state.vcpus.size() != state.config.machine.vcpu_count ||
      state.board.virtio.size() != state.config.device_count()) {
    return fail("the state file is corrupt: it does not match the configuration in it");
  }
  return state;
}

}  // namespace mayfly::vmm

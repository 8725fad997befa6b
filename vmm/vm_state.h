// All of a VM but its memory, and the order of its fields in a state file.
#pragma once

#include "vmm/vcpu.h"

namespace mayfly::vmm {

struct VmState {
  VmConfig config;    // with no boot source
  std::string stamp;  // the memory file has the same bytes at layout::snapshot_stamp
  ChipsetState chipset;
  std::vector<VcpuState> vcpus;
  BoardState board;
};

std::string encode_state(const VmState& state);
Result<VmState> decode_state(std::string_view file);

}  // namespace mayfly::vmm

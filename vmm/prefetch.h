// Maps the pages that a restored guest is known to need, which saves it a VM exit for each.
#pragma once

#include "devices/block.h"
#include "vmm/vcpu.h"

namespace mayfly::vmm {

// An entry of the file that `prefetch_path` names.
struct PageRange {
  std::uint32_t first;  // in the memory file
  std::uint32_t count;
  std::uint32_t is_written;
};

Result<std::vector<PageRange>> read_page_ranges(const devices::Disk& file, std::uint64_t memory_size);

// Only advice: a kernel that cannot take it is no error. Call it once the vCPU has its registers.
void prefetch(std::span<const PageRange> ranges, std::span<char> ram, const Vcpu& vcpu);

}  // namespace mayfly::vmm

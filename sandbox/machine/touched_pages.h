// What the host's kernel knows of a VM's pages: which it has used, and which are its own.
#pragma once

#include "sandbox/machine/machine.h"

namespace mayfly {

// In the format of the VMM's `prefetch_path`. The kernel maps a page's neighbours with it, so they count too.
Result<std::string> list_touched_pages(Machine& machine, const Home& home, std::uint64_t memory_size);

// Every page that is no longer the one which the VMM mapped, whether it is in memory or in swap.
Result<std::vector<Range>> list_private_pages(Machine& machine, const Home& home, std::uint64_t memory_size);

}  // namespace mayfly

// Which of its memory file's pages a restored VM has used so far.
#pragma once

#include <sys/types.h>

#include "base/result.h"

namespace mayfly {

// In the format of the VMM's `prefetch_path`. The kernel maps a page's neighbours with it, so they count too.
Result<std::string> list_touched_pages(pid_t vmm, std::uint64_t memory_size);

}  // namespace mayfly

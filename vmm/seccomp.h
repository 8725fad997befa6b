// Per-thread seccomp filters, built from running_syscalls. The list is short and fixed, so the
// program is laid out directly: that takes microseconds on the way to every restore.
#pragma once

#include "lib/base/result.h"

namespace mayfly::vmm {

// From now on, any call that this kind of thread has no use for kills the process.
// `thread` is one of the kinds in vmm/syscalls.h. Other threads are not affected.
Result<> narrow_filter(unsigned thread);

}  // namespace mayfly::vmm

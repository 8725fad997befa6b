// The allow-list of CPU features. A guest is offered only what is named here, so a feature of a CPU or a
// kernel that is newer than this program cannot reach it.
#pragma once

#include "vmm/guest_cpuid.h"

namespace mayfly::vmm {

// `supported` without the leaves and the bits that are not on the list.
Cpuid allowed_features(Cpuid supported);

}  // namespace mayfly::vmm

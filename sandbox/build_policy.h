// How a policy reaches the sandboxes of a Dockerfile's build, for the CLI and the pool alike.
#pragma once

#include "lib/base/fd.h"
#include "lib/base/locations.h"
#include "lib/policy/settings.h"
#include "lib/policy/spec.h"
#include "rootfs/dockerfile/request.h"

namespace mayfly {

// The settings as the flags that give them.
std::vector<std::string> as_flags(std::span<const Assignment> assignments);

// Fills in the request's runner and policy. `spec` is what the assignments make.
void run_steps_under(rootfs::dockerfile::Request& request, std::span<const Assignment> assignments,
                     const Spec& spec, const Install& install);

// A file that holds the request, for the builder's standard input.
Result<Fd> file_of_request(const rootfs::dockerfile::Request& request);

}  // namespace mayfly

// `mayfly image build` with a Dockerfile. mayfly-image follows the file, and starts `mayfly image step` for
// each RUN. So a step is a run like any other, also on an emulated host.
#pragma once

#include "lib/base/locations.h"
#include "lib/program/arguments.h"
#include "sandbox/sandbox.h"

namespace mayfly::cli {

Result<int> build_from_dockerfile(const Words& words, const Install& install);

// Runs one command, and writes the guest's root stream to a file.
Result<int> run_build_step(const Words& words);

// Writes what the task made of the root to the file. Fails if that holds the value of a --secret-plain.
Result<ByteTally> copy_root(Sandbox& sandbox, int file);

}  // namespace mayfly::cli

// From a checkpoint's files to the parts of a sandbox.
#pragma once

#include "sandbox/checkpoint/store.h"
#include "sandbox/machine/templates.h"

namespace mayfly::checkpoint {

// Its field is `from` if the caller should choose another checkpoint, or make this one again.
Failure unusable(const Checkpoint& checkpoint, const Error& cause);

Result<rootfs::Image> open_image(const Checkpoint& checkpoint);

// The copy's own id, or for a paused sandbox the one that it had.
Result<LiveId> take_id(const Checkpoint& checkpoint, const Home& home);

// A VM that is loaded and still paused, so it has no channel to its agent.
Result<ReadyMachine> load_machine(const Checkpoint& checkpoint, const StartRequest& request, LiveId id);

// Gives that VM its scratch disk: an empty one, under the checkpoint's layers.
Result<Fd> attach_scratch_disk(const Checkpoint& checkpoint, Machine& machine, const Home& home,
                               std::uint64_t size);

}  // namespace mayfly::checkpoint

// Writes a mount's disk, hashing exactly the bytes that go in.
#pragma once

#include "sandbox/workspace/git_view.h"
#include "sandbox/workspace/survey.h"

namespace mayfly::workspace {

// Fails with EAGAIN if a file shrank or changed its type meanwhile: survey again, then.
Result<Manifest> pack_mount(const Mount& mount, int root, const Survey& survey, const GitContext& git,
                            int disk);

}  // namespace mayfly::workspace

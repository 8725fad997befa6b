// The filesystem that tasks see: the image under an overlay, with the working set mounted in it.
#pragma once

#include <memory>
#include <vector>

#include "agent/mounts/moves.h"
#include "agent/protocol.h"
#include "lib/base/users.h"

namespace mayfly::agent {

inline const std::string scratch_folder = "/scratch";

// An overlay's folders, which stay in reach through these descriptors once the root has changed.
struct Overlay {
  Fd mount;   // a copy without what is mounted on top
  Fd merged;  // its root
  Fd lower;
  Fd upper;
  std::unique_ptr<MoveTracker> moves = std::make_unique<MoveTracker>();
};

struct Root {
  Fd local_etc;
  Fd boot_id;  // open for writing
  Overlay image;
  std::vector<Overlay> mounts;  // with no descriptors for a read-only one that takes no updates
};

// Waits until the drive has this size, or with 0 any size.
Result<> mount_scratch(std::uint64_t size = 0);

// Builds the root on what is mounted at scratch_folder, and moves the caller into it.
Result<Root> enter_root(const Claim& claim, const User& user);

// Gives the root of a copy its own host name, machine id and boot id.
Result<> renew_identity(const Root& root, const std::string& host_name);

}  // namespace mayfly::agent

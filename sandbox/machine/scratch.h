// The room that a sandbox takes on the host's disks: the throw-away disk that has all of its guest's writes,
// and a reserve for its changes.
#pragma once

#include <memory>
#include <optional>

#include "lib/base/fd.h"
#include "lib/base/locations.h"
#include "lib/store/store.h"

namespace mayfly {

// A sparse ext4 image in a file that has no name, so it is gone when its last user is.
Result<Fd> make_scratch_disk(const Home& home, std::uint64_t size);

// The same with nothing on it, for a copy whose filesystem is in the layers of a checkpoint.
Result<Fd> make_empty_disk(const Home& home, std::uint64_t size);

// Whether such a disk is held in memory, and so counts against the VM's cgroup.
bool scratch_is_in_memory(const Home& home);

Store scratch_store(const Home& home);

// Scratch disks are sparse, so together they can promise more room than their folder has. This keeps count
// of them across all the processes that share the folder. A promise counts while it lives, and no longer
// than its process.
class DiskPromise {
 public:
  static Result<DiskPromise> make(const Home& home, std::uint64_t size);

  // The sizes of all live promises, this one's included.
  Result<std::uint64_t> total() const;

  // A line for the user, if that is more than the folder has free.
  Result<std::optional<std::string>> warning() const;

 private:
  std::string folder_;
  std::uint64_t size_ = 0;
  Fd lock_;
};

// Sets room aside in the state folder when a sandbox starts. It is given up at an end that cannot be
// refused, such as the deadline, so that the changes and the log have somewhere to go on a disk that is full.
// Takes up to `wanted` bytes, which are free again when the token or its process is gone.
Result<std::shared_ptr<void>> reserve_room(const Home& home, std::uint64_t wanted);

}  // namespace mayfly

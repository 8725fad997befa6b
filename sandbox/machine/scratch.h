// The throw-away disk that takes all of a guest's writes.
#pragma once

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

// It takes room in the folder until it is closed.
Result<Fd> make_nameless_file(const std::string& folder);

}  // namespace mayfly

// Which sandboxes are alive, and sweeping up after those whose owner and jailer were both killed.
#pragma once

#include <string>

#include "lib/base/fd.h"
#include "lib/base/locations.h"

namespace mayfly {

// In a cluster, `mayfly serve` sets it to the replica's number, which is then the first byte of every id.
inline constexpr const char* replica_variable = "MAYFLY_REPLICA";

// A sandbox's id, which counts as alive while the descriptor is open.
struct LiveId {
  static Result<LiveId> create(const Home& home);

  // An id that a sandbox had before. Fails as `conflict` while it is alive.
  static Result<LiveId> take(const Home& home, std::string id);

  std::string id;
  Fd lock;
};

bool is_sandbox_id(std::string_view text);
// The byte of a lock file that stands for this id.
struct flock lock_for(const std::string& id);

// The empty file in which live sandboxes hold their locks. Ids take its first 2^48 bytes.
Result<Fd> open_lock_file(const Home& home);

// The name of a sandbox's jail and of its cgroup.
std::string jail_name(const std::string& id);

// The name that a socket of this id has for a moment, and keeps if its owner is killed just then.
std::string passing_socket_path(const Home& home, const std::string& id);

bool is_alive(const Home& home, const std::string& id);

// Returns how many sandboxes it cleared away.
std::size_t sweep_leftovers(const Home& home, const Result<std::string>& cgroup_parent);

}  // namespace mayfly

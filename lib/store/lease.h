// An emulated host shares the state folder, but its locks do not reach the real host or another emulated one,
// nor theirs it. So the process that starts it holds a lease, and what is made inside bears the lease's name.
#pragma once

#include <string>

#include "lib/base/fd.h"
#include "lib/base/locations.h"

namespace mayfly {

inline constexpr const char* lease_variable = "MAYFLY_LEASE";

struct Lease {
  static Result<Lease> take(const Home& home);

  std::string variable;  // NAME=VALUE, for the emulated host
  Fd lock;
};

// A lease is a locked folder in here. Only the real host can tell whether it is held.
std::string leases_folder(const Home& home);
bool is_lease_name(std::string_view name);

// Whether a process of this host has the folder's exclusive lock. True if that cannot be told.
bool is_locked(const std::string& path);

// A new, unique part for the name of a folder that is locked for as long as it is in use.
std::string new_held_name();

// Removes such a folder if its owner is surely gone. Returns whether it did.
bool remove_if_abandoned(const std::string& path);

}  // namespace mayfly

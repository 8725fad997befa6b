// The logs in the state folder: their names, whose they are, and which go when they take too much room.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "lib/base/locations.h"
#include "lib/base/units.h"

namespace mayfly {

// For the logs of one tenant, and for those of none.
inline constexpr std::uint64_t max_log_bytes = GiB;

// Where a log goes unless the caller names a file. The names sort by time.
std::string logs_folder(const Home& home);
Result<std::string> default_log_path(const Home& home, const std::string& id);
std::string log_stamp(std::int64_t unix_ms);  // with which such a name begins
// The latest log there of this sandbox, or nothing.
std::string find_default_log(const Home& home, const std::string& id);

// Their paths, oldest first.
std::vector<std::string> stored_logs(const Home& home);
std::string id_of_log(const std::string& path);

// A tenant's logs are marked, so that they can be counted without being read. An empty `tenant` stands for
// the logs that have no mark.
Result<> mark_log(const Home& home, const std::string& tenant, const std::string& path);
// The names of all tenants' logs.
std::set<std::string> marked_logs(const Home& home);
struct StoredLog {
  std::string path;
  std::uint64_t size = 0;
};
std::vector<StoredLog> logs_of(const Home& home, const std::string& tenant);

// Offers logs to `remove` until the rest fit: first the very large ones, so that one of those costs no other
// its place, and then the oldest. A log that `remove` keeps takes no room from the others. Returns the size
// of all that stay.
std::uint64_t trim_logs(std::vector<StoredLog> oldest_first, std::uint64_t max_bytes,
                        const std::function<bool(const StoredLog&)>& remove);

}  // namespace mayfly

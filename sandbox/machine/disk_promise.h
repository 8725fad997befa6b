// Scratch disks are sparse, so together they can promise more room than their folder has. This keeps count
// of them across all the processes that share the folder.
#pragma once

#include <optional>

#include "lib/base/fd.h"
#include "lib/base/locations.h"

namespace mayfly {

// Counts while it lives, and no longer than its process.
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

}  // namespace mayfly

// The jail's cgroup, on the v2 hierarchy.
#pragma once

#include <string>

#include "jailer/options.h"
#include "lib/base/fd.h"

namespace mayfly::jailer {

// Owns the cgroup if it made it. Parents are shared with other jails, so they stay.
class Cgroup {
 public:
  // With every limit written. Holds no cgroup if the options ask for none.
  static Result<Cgroup> create(const Options& options);

  Cgroup() = default;
  Cgroup(Cgroup&& other) noexcept
      : folder_(std::move(other.folder_)), made_(std::exchange(other.made_, {})) {}
  ~Cgroup();

  // For CLONE_INTO_CGROUP, or -1.
  int fd() const { return folder_.get(); }

  void keep() { made_.clear(); }

 private:
  Result<> make(const std::string& path);

  Fd folder_;
  std::string made_;
};

}  // namespace mayfly::jailer

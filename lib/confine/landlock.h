// Takes every file out of a process's reach but those that it names (the kernel's landlock.rst).
#pragma once

#include <string>
#include <vector>

#include "lib/base/fd.h"

namespace mayfly::confine {

// The version of this kernel's Landlock, or 0 if it has none.
int landlock_version();

// Before this version, no file can be renamed or linked into another folder under Landlock.
inline constexpr int landlock_with_renames = 2;

enum class Access {
  read,
  execute,  // and read
  write,    // and read, create, remove and rename; but no device, socket or FIFO may be made
};

// The files and folders that stay in reach, each with all that is beneath it. Keep the object for as
// long as they are needed: a rule belongs to an inode, and 9p forgets an inode that nobody has open.
class Reach {
 public:
  // A path that cannot be opened is left out.
  void allow(const std::string& path, Access access);
  Result<> allow(int file, Access access);

  // For this thread and all that it starts, for ever. It needs Landlock and no_new_privs. Where the
  // kernel can, it also stops signals to other processes.
  Result<> enforce() const;

 private:
  std::vector<std::pair<Fd, Access>> places_;
};

}  // namespace mayfly::confine

// Folders and files made where a jailed user may have been before. No symlink is followed and no
// existing file is opened for writing, so a planted link leads nowhere.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "lib/base/fd.h"

namespace mayfly::jailer {

// Owns the entries that it had to make: the destructor removes them, newest first. One that has
// been replaced stays, and so does a folder that somebody else has put something in.
class Entries {
 public:
  Entries() = default;
  Entries(Entries&&) = default;
  ~Entries();

  // Each opens `path` under `directory`, making whatever is missing on the way.
  Result<Fd> folder(int directory, const std::string& path, mode_t mode = 0755);
  Result<Fd> mount_point(int directory, const std::string& path, bool is_folder);

  // A new file in the place of whatever had the name.
  Result<> write(int directory, const std::string& name, std::string_view content);

  // Owns an entry whoever made it.
  Result<> adopt(int parent, const std::string& name, int itself);

  void keep() { made_.clear(); }

 private:
  struct Entry {
    Fd parent;
    std::string name;
    Fd itself;  // while open, its inode's number is not reused
  };

  Result<Fd> parent_of(int directory, const std::string& path);

  std::vector<Entry> made_;
};

}  // namespace mayfly::jailer

// Where the records of mounts lie: one file, SANDBOX.SAVES.DISK, for each generation in which one changed.
//
// A record that a checkpoint may have caught is never written again, since the sandbox is then in a later
// generation. So a remote copy finds its parent's record as it was, though the client took no part in the
// fork. A local sandbox has only one generation, and its checkpoints hold their records themselves.
#pragma once

#include "workspace/record.h"

namespace mayfly::workspace {

class RecordStore {
 public:
  explicit RecordStore(std::string folder) : folder_(std::move(folder)) {}

  const std::string& folder() const { return folder_; }
  std::string path_for(const Generation& generation, std::size_t disk) const;
  // The latest that the last sandbox of the lineage has or inherits.
  Result<MountRecord> load(const std::vector<Generation>& lineage, std::size_t disk) const;
  void remove(const std::string& sandbox) const;

 private:
  std::string folder_;
};

// A record with nothing in it needs no file.
Result<MountRecord> read_record(const std::string& path);
Result<> write_record(const std::string& path, const MountRecord& record);

}  // namespace mayfly::workspace

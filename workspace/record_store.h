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
  // For a local sandbox: a new folder under records/ in the state folder, which goes with the last copy of
  // this.
  static RecordStore local(const Home& home, const std::string& sandbox);
  // Removes those whose owners were killed.
  static void sweep_local(const Home& home);

  bool is_local() const { return lock_ != nullptr; }
  // Returns the record's path.
  Result<std::string> store(const Generation& generation, std::size_t disk, const MountRecord& record) const;

  // The latest that the last sandbox of the lineage has or inherits.
  Result<MountRecord> load(const std::vector<Generation>& lineage, std::size_t disk) const;
  void remove(const std::string& sandbox) const;

 private:
  std::string path_for(const Generation& generation, std::size_t disk) const;

  std::string folder_;
  std::shared_ptr<Fd> lock_;  // on a local folder, once that is made
};

// A record with nothing in it needs no file.
Result<MountRecord> read_record(const std::string& path);
Result<> write_record(const std::string& path, const MountRecord& record);

}  // namespace mayfly::workspace

// Logs which files a guest has read, by what the host saw and not by what the guest says.
//
// The VMM marks each block that it reads from a mount's disk, in memory that it shares with us, and the table
// at the disk's end says whose blocks those are. A guest fetches a block once and then has it cached, so each
// file is logged once. A file that reached the guest in another way is logged as one that it may have read.
#pragma once

#include <mutex>

#include "lib/log/boundary_log.h"
#include "workspace/file_log.h"
#include "workspace/pack/file_table.h"
#include "workspace/saved.h"
#include "workspace/workspace.h"

namespace mayfly {

// Any thread may use it, once it is open.
class ReadLog {
 public:
  // `disks` must outlive this.
  static Result<std::unique_ptr<ReadLog>> create(const std::vector<MountDisk>& disks);

  // For the VMM.
  int marks(std::size_t disk) const { return drives_[disk].marks.get(); }

  // Given a state folder, the log may refer to records that are stored there.
  void open(BoundaryLog& log, const Home* home);
  // For a guest that was saved. A copy has what its parent had cached, so its log repeats the parent's reads.
  void restore(std::optional<workspace::SavedReads> saved, bool is_copy);

  // Logs the files that have been read since the last call. If it was Mayfly that read them, it is not
  // certain whether the task will too.
  void record(bool is_certain = true);
  // The guest has been given these files, and the host cannot see it read them.
  void record_unseen(std::vector<std::string> guest_paths);

  workspace::SavedReads save();

 private:
  // Checkpoints hold these letters.
  enum State : char { unread = '-', read = 'r', maybe_read = '?' };

  struct Drive {
    const MountDisk& disk;
    Fd marks;
    std::string seen_marks;  // as they were at the last record()
    std::string states;      // for each entry in the disk's table of files
  };

  using Choose = std::function<bool(char& state, const workspace::FileBlocks& file)>;
  void record_chosen(Drive& drive, workspace::ReadFacts facts, const Choose& choose);
  void add_unseen(std::vector<std::string> guest_paths, bool is_inherited = false);

  BoundaryLog* log_ = nullptr;
  const Home* home_ = nullptr;
  std::mutex mutex_;  // for the rest
  std::vector<Drive> drives_;
  std::set<std::string> unseen_;
  std::size_t unseen_bytes_ = 0;
};

}  // namespace mayfly

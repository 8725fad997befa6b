// Applies a mount's changes to its source.
#pragma once

#include <functional>

#include "writeback/staging.h"

namespace mayfly::writeback {

// The modes that folders are to have at the end.
using FolderModes = std::map<std::string, mode_t>;

// The modes that the task set, and those of the read-only folders that must be opened for a while. They are
// worked out before the first step, since an interrupted write-back leaves other modes behind.
FolderModes plan_folder_modes(int root, const Changes& changes);

// Takes the changes that go ahead, as hold_conflicts() left them. An entry that cannot be applied is
// marked as lost or in conflict, and costs only itself, or its git folder. A full or failing disk fails
// the whole.
class Transaction {
 public:
  // `journal` is an empty folder on the source's filesystem.
  Transaction(int root, int journal, Changes& changes, const FolderModes& modes);

  // Brings all new content onto the source's filesystem, so that a full disk fails before anything moves.
  Result<> fill(const Staging& staging);

  // Renames it into place. A folder that stays because the host has more in it is dropped from the changes.
  // After a failure it undoes every step, if it can.
  Result<> commit();

  // Whether a step stays made although the transaction, or its git folder, failed.
  bool is_half_done() const { return half_done_; }

  // The entries that were lost → why.
  const std::map<std::string, std::string>& failures() const { return failures_; }

 private:
  struct Step {
    std::string path;
    Change* change;
    std::string number;  // its files in the journal are new-NUMBER and old-NUMBER
  };
  using Action = std::function<int(int folder, const char* name)>;

  Result<> attempt(const Step& step, std::string_view name, const std::function<Result<>()>& work);
  const Step* predecessor_of(const Step& step) const;
  Result<> take_attributes(const Step& old, const Node& node, const std::string& name) const;
  Result<> flush_journal() const;
  Result<> rearrange();
  bool can_wait(const Step& step) const;
  Result<> remove_all(bool those_that_wait);
  Result<> remove_folder(const Step& step);
  Result<> remove_leaf(const Step& step);
  Result<> make_folder(const Step& step);
  Result<> put(const Step& step);
  Action restoring(const Step& step) const;
  Result<bool> is_still_there(const Step& step) const;
  Result<> change(const std::string& path, const Action& action);
  void undo(bool everything);
  void settle_folders(bool applied);

  int root_;
  int journal_;
  Changes& changes_;
  const FolderModes& final_modes_;
  std::vector<Step> steps_;
  std::map<std::string, std::size_t> removed_files_;  // by their content's hash: the step
  Status owner_{};
  std::vector<std::pair<const Step*, Action>> undo_;
  FolderModes earlier_modes_;  // of the folders that were opened or removed
  std::vector<std::string> still_there_;
  std::set<std::string, std::less<>> above_git_dirs_;
  std::set<std::string> failed_git_dirs_;
  std::map<std::string, std::string> failures_;
  bool half_done_ = false;
};

}  // namespace mayfly::writeback

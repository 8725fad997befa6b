// A write-back's own folder in the source, `.mayfly-writeback-*`, and its plan.
//
// The folder holds `moves`, with the new files before they are renamed into place and the old ones after,
// and `staging`, if the state folder had no room. The plan lies in the staging folder, wherever that is.
#pragma once

#include "writeback/guards.h"
#include "writeback/transaction.h"

namespace mayfly::writeback {

// All that has been decided. Once it is saved, the write-back will be finished, whatever is killed.
struct Plan {
  Changes changes;
  GuardFindings findings;
  FolderModes folder_modes;
  std::map<std::string, std::string, std::less<>> refused;  // entries that did not arrive → why
  std::set<std::string> never_in_source;                    // removed from the review folder alone
  std::string failure;                                      // why nothing may be applied, if so
  bool is_whole = true;                                     // the stream came to its end
  bool is_doubted = false;                                  // the guest's files may be damaged
  LeftBehind left_behind;
  MAYFLY_STORED("plan", changes, findings, folder_modes, refused, never_in_source, failure, is_whole,
                is_doubted, left_behind)
};

class Journal {
 public:
  // `root` is the source, or the review folder.
  Journal(int root, const std::string& root_path, std::string name)
      : root_(root), path_(join_path(root_path, name)), name_(std::move(name)) {}

  // Each creates its folder in the journal, and first removes any that an earlier attempt left.
  Result<Fd> make_moves() const { return make_folder("moves"); }
  Result<Staging::Place> make_staging() const;

  // Where an interrupted write-back had moved its staging folder to, if it had, and left a plan there.
  std::optional<Staging::Place> find_staging() const;

  void remove() const;

 private:
  Result<Fd> make_folder(const std::string& name) const;
  int with_root_writable(const std::function<int()>& call) const;

  int root_;
  std::string path_;
  std::string name_;
};

// The plan appears whole or not at all.
Result<> save_plan(const Staging& staging, const Plan& plan);

// Fails with ENOENT if there is none.
Result<Plan> load_plan(const Staging& staging);

}  // namespace mayfly::writeback

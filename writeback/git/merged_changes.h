// Edits a repository's changes for a merge, in which what the host gets differs from what the record takes.
#pragma once

#include "writeback/git/repository.h"

namespace mayfly::writeback {

// Each call takes a path in the mount, and adds a change for it if the guest has sent none.
class MergedChanges {
 public:
  MergedChanges(const GuardInputs& inputs, Staging& staging, Changes& all, RepositoryChanges& repository,
                GuardFindings& findings)
      : in_(inputs),
        allowance_(staging.allowance()),
        files_(inputs, staging, findings),
        all_(all),
        repository_(repository) {}

  // What the host had there at the first call. Call it before reading a file that goes into the merge.
  const std::optional<Status>& watch(const std::string& path);
  // Whether any of those has changed since.
  bool has_host_moved_on() const;

  // The record takes the guest's version, and the host keeps its own.
  Change& record_only(const std::string& path);
  // Neither the record nor the host changes.
  void leave_out(const std::string& path);

  // The record takes the guest's version here too, but the host gets the change's `after`, or this content,
  // or loses its file, or gets the folders that it lacks.
  Change& put_on_host(const std::string& path);
  Result<> write(const std::string& path, std::string_view content);
  void remove(const std::string& path);
  void make_folders(std::string_view path);

  // Whether a file of the host's stays where a folder is needed.
  bool is_blocked() const { return is_blocked_; }

 private:
  const GuardInputs& in_;
  Allowance& allowance_;
  Restager files_;
  Changes& all_;
  RepositoryChanges& repository_;
  std::map<std::string, std::optional<Status>> watched_;
  bool is_blocked_ = false;
};

}  // namespace mayfly::writeback

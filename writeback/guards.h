// Decides which of a guest's changes may leave it at all, and in what form.
#pragma once

#include "workspace/pack/pack_cache.h"
#include "writeback/staging.h"

namespace mayfly::writeback {

struct GuardInputs {
  const PackedMount& packed;
  const Baseline& baseline;
  const Received& received;
  const ProtectedPaths& protected_paths;  // from every mount's manifest
  const WithheldArrivals& elsewhere;      // in the sandbox's other mounts
  const Merging* merging = nullptr;
};

// What the guards found beside the changes that they marked. Each write-back finds only what is new.
struct GuardFindings {
  std::vector<std::string> notes;          // for stderr
  std::vector<GuardedInCommit> committed;  // for the log
  Changes originals;                       // to be kept: the guest's versions of what is `made_plain`
  bool has_deferred = false;               // some changes were dropped, for the next write-back to make
  MAYFLY_STORED("findings", notes, committed, originals, has_deferred)
};

// Marks the changes that are withheld. The changes to a repository that the host fails to check are
// marked as lost, with a note. Stages the host's form of git's files, and drops a change of which nothing
// is left.
//
// Reads nothing but the source and the staging folder, and may run the `git` on PATH, in scratch
// repositories under the staging folder.
void guard_changes(const GuardInputs& inputs, Staging& staging, Changes& changes, GuardFindings& findings);

// The changes outside git folders that guard_changes() would withhold. Reads no staged file.
WithheldArrivals find_withheld_arrivals(const GuardInputs& inputs, Staging& staging, Changes changes);

// Reads what a guest sent, and stages the host's form of it in its place.
class Restager {
 public:
  Restager(const GuardInputs& inputs, Staging& staging, GuardFindings& findings)
      : in_(inputs), staging_(staging), findings_(findings) {}

  // Empty if it is over the limit.
  Result<std::optional<std::string>> read(const Change& change, std::size_t limit) const;

  // Empty unless the source has a regular file there, within the limit.
  std::optional<std::string> read_host(std::string_view path, std::size_t limit) const;

  Result<> replace(Change& change, std::string_view content) const;

  // Notes that only a part of the guest's file comes back. Call it before replace().
  void keep_original(const std::string& path, Change& change) const;

  // Makes `content`, which the host has now, the change's starting point, so that the two are not in
  // conflict.
  void base_on_host(const std::string& path, Change& change, std::string_view content) const;

 private:
  const GuardInputs& in_;
  Staging& staging_;
  GuardFindings& findings_;
};

}  // namespace mayfly::writeback

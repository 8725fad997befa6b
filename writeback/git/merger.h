// Combines the task's work in one repository with what the host has done there meanwhile.
//
// It rewrites the repository's changes into those that the host needs: each ref that is taken as a loose ref,
// a merged index, and logs with both sides' lines. The record takes the guest's files, so the next refresh
// makes the guest's folder like the host's. What belongs to a ref that has diverged is not recorded. So no
// refresh overwrites it, and each write-back judges it again.
#pragma once

#include "writeback/bases.h"
#include "writeback/git/files_out.h"
#include "writeback/git/history.h"
#include "writeback/git/merge_refs.h"
#include "writeback/git/merged_changes.h"

namespace mayfly::writeback {

// The calls come in this order. Names of refs are relative to the git folder with the objects, so a linked
// worktree's HEAD is worktrees/NAME/HEAD. A checkout is the folder of a HEAD, relative in the same way.
class RepositoryMerger {
 public:
  RepositoryMerger(const GuardInputs& inputs, Staging& staging, Changes& all, RepositoryChanges& repository,
                   ScratchRepository& scratch, GuardFindings& findings);

  // Once the guest's refs are known to be well formed. Returns the ids that the host's refs are to get.
  Result<ObjectIds> judge_refs();

  // Call the first before reading the host's index. The second returns what the host is to have staged.
  void watch_index(const std::string& path) { edits_.watch(path); }
  Result<GitIndex> merge_index(const GitChange& one, GitIndex guests, const GitIndex& hosts);

  // Once the repository is known to be sound with the guest's changes.
  Result<> rewrite_changes();

  // In place of that, if an object is missing. The host's `git gc` may have pruned one that the guest had
  // sent and has only now put to use. If so, this defers the changes, and has the record forget such objects.
  bool ask_again_for_objects();

 private:
  enum class Side : std::uint8_t { base, host, guest };
  using Is = RefVerdict::Is;

  std::string in_common(std::string_view name) const { return join_path(repository_.common, name); }
  std::string name_at(std::string_view path) const;
  bool is_loose_ref(const GitChange& one) const;
  std::string read(Side side, const std::string& path);
  const PackedRefs& packed_refs(Side side);
  std::string packed_value(Side side, const std::string& name);
  std::string value_of(Side side, const std::string& name);
  std::string checked_out(Side side, std::string_view checkout);
  RefVerdict verdict_on(const std::string& name) const;
  Is verdict_on_checkout(std::string_view checkout);
  Result<std::optional<GitIndex>> find_index_base(const std::string& path, const std::string& shared);

  Result<> rewrite_file(const GitChange& one);
  Result<> rewrite_log(const GitChange& one, Is verdict);
  bool host_has_base(const GitChange& one);
  Result<> rewrite_refs(const std::vector<GitChange>& sent);
  Result<> set_hosts_refs(const std::map<std::string, std::string>& values);
  void settle();
  void tell_of_divergence(const std::string& name);

  const GuardInputs& in_;
  Staging& staging_;
  Changes& all_;
  RepositoryChanges& repository_;
  ScratchRepository& scratch_;
  GuardFindings& findings_;
  MergedChanges edits_;
  BaseReader bases_;
  std::map<Side, PackedRefs> packed_refs_;
  std::map<std::string, RefVerdict> verdicts_;         // of the refs that the task has moved
  std::map<std::string, std::string> guests_values_;   // likewise
  std::map<std::string, std::string> merged_digests_;  // by the path of each index that the host must get
  std::vector<std::string> new_blobs_;
  std::vector<std::string> notes_;
  bool is_in_conflict_ = false;  // a base is missing, or the two sides cannot be combined
};

}  // namespace mayfly::writeback

// Where the changes in a --changes-to folder or a kept one belong, and what each was made from.
//
// It lies in provenance/ in the state folder, under a hash of the folder's path, and only a sandbox's owner
// writes it. So nothing that is planted in a folder can choose which host files `mayfly apply` changes.
#pragma once

#include "workspace/changes.h"

namespace mayfly::workspace {

// Of one mount's changes.
struct Provenance {
  void describe(const Mount& mount);
  Mount mount() const;

  std::string folder;
  std::string sandbox;
  std::string log;

  std::string host;  // these five are the mount's
  std::string guest;
  bool single_file = false;
  bool included = false;
  bool linked_git = false;

  std::vector<std::string> exclude;
  std::vector<std::string> include;
  ProtectedPaths protected_paths;

  Versions bases;           // what the source had when the guest made each change
  Uploads accepted;         // other versions that a change may replace, such as those that were applied
  bool is_doubted = false;  // a disk failed under the guest, so the files may be damaged

  MAYFLY_STORED("provenance", folder, sandbox, log, host, guest, single_file, included, linked_git, exclude,
                include, protected_paths, bases, accepted, is_doubted)
};

// One for each mount that has changes in the folder.
Result<std::vector<Provenance>> read_provenance(const Home& home, const std::string& folder);
Result<> write_provenance(const Home& home, const Provenance& provenance);
Result<> forget_provenance(const Home& home, const std::string& folder);

// Removes that of folders which are gone. Returns the bytes freed.
std::uint64_t trim_provenance(const Home& home);

// What host and guest agreed on before a write-back. The manifest may be unknown.
struct Agreement {
  const Manifest* manifest;
  const Progress& progress;
};

// The bases of the changes that a write-back has put aside.
struct NewBases {
  Versions certain;
  Versions unless_known;  // a review folder's later changes are measured against its earlier ones
};
NewBases bases_for_review(const Changes& changes, const Agreement& agreement);
NewBases bases_for_kept(const Changes& changes, const Agreement& agreement);

// Adds them to what is recorded for this folder and the mount of `facts`.
Result<> add_provenance(const Home& home, const std::string& folder, Provenance facts, NewBases bases);

}  // namespace mayfly::workspace

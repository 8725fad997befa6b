// Showing and applying the changes that wait in a --changes-to folder or a kept one.
#pragma once

#include <map>

#include "workspace/workspace.h"

namespace mayfly {

// The limit for changes that are on the host already, which only the host's disk bounds.
inline constexpr std::uint64_t unbounded_bytes = UINT64_MAX / 2;

// What a sandbox's log tells about a folder of which the state folder has no record.
struct RecalledRun {
  std::string sandbox;
  std::string log;
  std::vector<MountSpec> mounts;
  std::map<std::string, std::string> hashes;  // by guest path: what host and guest last agreed on
};

struct FolderRequest {
  std::string folder;
  DiffRequest choice;
  std::vector<MountSpec> mounts;  // where the changes go, in place of their own sources
  std::vector<std::string> include;
  bool overwrites = false;  // replaces what the host has changed, but for git's files

  // Asked, with the folder's real path, only if the state folder has no record of it.
  std::function<RecalledRun(const std::string& folder)> recall;
};

// What apply_folder() would change, as a patch.
Result<Spool> diff_folder(const Home& home, const FolderRequest& request);

// A write-back from the folder, which stays as it is. Its records go to the log of the folder's sandbox.
Result<WritebackReport> apply_folder(const Home& home, const FolderRequest& request);

// The same for all that is in a plain folder, to the one mount of `spec`, overwriting and with no log.
Result<WritebackReport> copy_guarded(const Home& home, const std::string& folder, const WorkspaceSpec& spec);

}  // namespace mayfly

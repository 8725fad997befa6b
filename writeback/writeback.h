// This folder is mayfly-writeback: all the code that reads what a guest sends about its files. It runs only
// confined, so no other folder may include it. It shares the types of workspace/, which is its owner's side.
#pragma once

#include "workspace/messages.h"

namespace mayfly::writeback {

using namespace workspace;

inline bool host_has_folder(const Change& change) {
  return change.on_host && S_ISDIR(change.on_host->st_mode);
}
inline bool host_has_file(const Change& change) { return change.on_host && S_ISREG(change.on_host->st_mode); }
inline bool brings_folder(const Change& change) { return change.after && change.after->is_directory(); }
// A leaf is any entry but a folder.
inline bool brings_leaf(const Change& change) { return change.after && !change.after->is_directory(); }

// Whether the path is among the objects of its change's git folder.
inline bool is_git_object(const std::string& path, const Change& change) {
  return change.git_dir && ("/" + path).find("/objects/") != std::string::npos;
}

// Whether the change only adds to a repository's objects, which does no harm whatever becomes of its refs.
inline bool is_new_object(const std::string& path, const Change& change) {
  if (!change.git_dir || !change.after || change.changes_kind()) return false;
  const std::string inside = fmt::format("/{}/", *path_under(path, *change.git_dir));
  return inside.find("/objects/") < inside.find("/refs/");
}

}  // namespace mayfly::writeback

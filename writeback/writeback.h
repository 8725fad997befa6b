// This folder is mayfly-writeback: all the code that reads what a guest sends about its files. It runs only
// confined, so no other folder may include it. It shares the types of workspace/, which is its owner's side.
#pragma once

#include "workspace/messages.h"

namespace mayfly::writeback {

using namespace workspace;

inline bool host_has_folder(const Change& change) {
  return change.on_host && S_ISDIR(change.on_host->st_mode);
}
inline bool brings_folder(const Change& change) { return change.after && change.after->is_directory(); }
// A leaf is any entry but a folder.
inline bool brings_leaf(const Change& change) { return change.after && !change.after->is_directory(); }

// Whether the path is among the objects of its change's git folder.
inline bool is_git_object(const std::string& path, const Change& change) {
  return change.git_dir && ("/" + path).find("/objects/") != std::string::npos;
}

}  // namespace mayfly::writeback

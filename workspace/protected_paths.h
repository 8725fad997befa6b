// Works out which of the host's files a task may not change, because something else there names them.
#pragma once

#include "workspace/git/config.h"
#include "workspace/manifest.h"

namespace mayfly::workspace {

// An absolute path, and what it turns into at each symlink on the way, whether or not its end exists.
// Whoever can write to any of these decides what the path gives.
std::vector<std::string> names_on_host(std::string_view path);

// Protects the path under each of its names_on_host().
void protect(ProtectedPaths& paths, std::string_view path, Reason reason);

// Adds the folder, and the scripts that its symlinks lead to.
void protect_hooks(ProtectedPaths& paths, const std::string& folder);

// Adds the places on PATH where Mayfly looks for the programs that it runs, such as git. An activated
// virtualenv puts a folder of the mount there, and the next run would start what a task left in it.
void protect_mayflys_tools(ProtectedPaths& paths);

// Adds what these settings name: hook folders, programs, and included files with what those name in turn.
// `file` is the one that has the settings. Git runs programs in `work_tree`; if that is empty, the
// settings hold for every repository, even one that the task has yet to make.
void protect_named_by(ProtectedPaths& paths, const GitConfig& config, const std::string& file,
                      const std::string& work_tree);

// The absolute path that a setting's value means from this folder, with `~/` expanded.
std::string setting_path(const std::string& folder, std::string_view value);

}  // namespace mayfly::workspace

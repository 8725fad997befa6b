// A project is the folder that `mayfly shell` mounts. This folder has all that concerns one: finding it
// (here), its mayfly.json and the user's trust in that (policy_file.h), the settings that follow (plan.h),
// and the sandbox that its commands share (sandbox.h and sandbox_record.h).
#pragma once

#include <string>

#include "lib/base/locations.h"

namespace mayfly::cli {

inline constexpr const char* project_file_name = "mayfly.json";

// In a project's state folder: its path.
inline constexpr const char* project_root_file = "root";

std::string projects_folder(const Home& home);

struct Project {
  // The nearest folder with a mayfly.json, or else the top of the git work tree, or else the current folder.
  // This reads no file and starts no program.
  static Result<Project> find();

  // Fails for a folder that no sandbox may be given, such as the user's home.
  Result<> check_mountable() const;

  std::string file() const;
  // Where Mayfly keeps what it knows of this project. No task can reach it. It may not exist yet.
  std::string state_folder() const;
  // Also notes there whose it is, so that `mayfly gc` can tell when the project is gone.
  Result<> make_state_folder() const;

  Home home;
  std::string root;  // these two have no symlinks
  std::string current_folder;
  bool has_file = false;
};

}  // namespace mayfly::cli

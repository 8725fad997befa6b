// A project's mayfly.json. It can grant mounts, hosts and secrets, and it may have come with a cloned
// repository. So it does nothing until the user has trusted it.
#pragma once

#include <vector>

#include "cli/project/project.h"
#include "lib/policy/settings.h"

namespace mayfly::cli {

// The file is read once, so the bytes that are hashed are the bytes that are shown and obeyed.
struct ProjectFile {
  // For the user to review. Fails unless it is a sound policy.
  static Result<ProjectFile> read(const Project& project);
  // The same for bytes that the caller has.
  static Result<ProjectFile> parse(const Project& project, std::string_view bytes);
  // Fails unless the user has trusted it as it now is. A project with no file gives one with no settings.
  static Result<ProjectFile> read_trusted(const Project& project);

  Result<> trust(const Project& project) const;

  std::vector<Assignment> assignments;  // their host paths are absolute, with no symlinks
  // A line with the hash of its bytes, and a line with the hash of where its paths lead and of the files that
  // it has Mayfly read. A `git pull` could otherwise turn a trusted path into a symlink to the user's keys.
  std::string fingerprint;
};

// Refuses a setting that has no meaning for a project's sandbox.
Result<> check_fit_for_project(const std::vector<Assignment>& assignments);

// The host path in a setting's value; empty if it has none.
std::string host_path_in(const Assignment& assignment);
// Makes that path absolute, from this folder or from `~/`, and resolves its symlinks.
void resolve_host_path(Assignment& assignment, const std::string& folder);

}  // namespace mayfly::cli

#include "cli/project/project.h"

#include <unistd.h>

#include "lib/base/files.h"
#include "lib/base/sha256.h"
#include "workspace/mounts.h"
#include "workspace/paths.h"

namespace mayfly::cli {
namespace {

using workspace::join_path;

std::optional<std::string> nearest_folder(std::string folder, const auto& is_wanted) {
  for (; !is_wanted(folder); folder = parent_path(folder)) {
    if (folder == "/") return std::nullopt;
  }
  return folder;
}

// Write-back lets a task make an empty folder of any name, so a folder does not count.
bool has_project_file(const std::string& folder) {
  struct stat status {};
  return ::lstat(join_path(folder, project_file_name).c_str(), &status) == 0 && !S_ISDIR(status.st_mode);
}

// Another user could put a .git in a shared folder such as /tmp, to have all of that folder mounted.
bool is_work_tree(const std::string& folder, uid_t owner_of_current_folder) {
  struct stat status {};
  return ::lstat(join_path(folder, ".git").c_str(), &status) == 0 &&
         (status.st_uid == ::geteuid() || status.st_uid == owner_of_current_folder);
}

}  // namespace

std::string projects_folder(const Home& home) { return home.data + "/projects"; }

Result<Project> Project::find() {
  const std::string here = TRY(real_path("."));
  Home home = TRY(Home::open());
  if (const auto folder = nearest_folder(here, has_project_file))
    return Project{std::move(home), *folder, here, true};
  struct stat status {};
  TRY(check(::stat(here.c_str(), &status), "cannot read {}", here));
  const auto work_tree =
      nearest_folder(here, [&](const std::string& folder) { return is_work_tree(folder, status.st_uid); });
  return Project{std::move(home), work_tree.value_or(here), here, false};
}

Result<> Project::check_mountable() const {
  if (root.find(':') != std::string::npos)
    return fail("the project {} cannot be mounted at its own path, since that has a colon", root);
  const auto mounts = workspace::plan_mounts({.mounts = {{root, root}}}, home);
  if (mounts) return {};
  const std::string hint =
      root == current_folder
          ? "go to the folder of a project first"
          : fmt::format("it was chosen for its {}; `echo {{}} >{}` makes this folder a project of its own",
                        has_file ? project_file_name : ".git", project_file_name);
  return with_hint(in_context("this is no folder for a project", mounts.error()), hint);
}

std::string Project::file() const { return join_path(root, project_file_name); }

std::string Project::state_folder() const { return join_path(projects_folder(home), sha256(root)); }

Result<> Project::make_state_folder() const {
  const std::string note = join_path(state_folder(), project_root_file);
  if (exists(note)) return {};
  TRY(make_directories(state_folder()));
  return replace_file(note, root);
}

}  // namespace mayfly::cli

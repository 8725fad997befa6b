#include "cli/remote/setup_key.h"

#include <unistd.h>

#include <climits>

#include "cli/remote/body.h"
#include "lib/base/glob.h"
#include "lib/base/locations.h"
#include "lib/base/sha256.h"
#include "lib/base/text.h"
#include "lib/base/version.h"
#include "workspace/content.h"
#include "workspace/paths.h"

namespace mayfly::cli {
namespace {

using Inputs = std::map<std::string, std::string>;  // what each is, by its path in the guest

// Finds what one glob names in one mount. A task may have written there, so no symlink is followed, and only
// regular files are opened.
struct InputSearch {
  // `is_chosen` is for what lies in a folder that the glob has named.
  Result<> visit(const std::string& path, GlobWalk walk, bool is_chosen) const {
    if (!is_chosen) walk.step(workspace::name_of(path));
    is_chosen |= walk.is_match();
    if (!is_chosen && !walk.may_go_on()) return {};
    const auto status = workspace::status_beneath(root, path);
    if (!status) return status.error().errnum == ENOENT ? Result<>() : Failure(status.error());
    if (S_ISDIR(status->st_mode))
      return workspace::name_of(path) == ".git" ? Result<>() : visit_folder(path, walk, is_chosen);
    const std::string place = mount.guest + "/" + path;
    if (is_chosen && S_ISREG(status->st_mode)) found[place] = TRY(workspace::hash_file(root, path));
    if (is_chosen && S_ISLNK(status->st_mode))
      found[place] = "-> " + TRY(workspace::link_beneath(root, path));
    return {};
  }

  Result<> visit_folder(const std::string& folder, const GlobWalk& walk, bool is_chosen) const {
    for (const auto& name : TRY(workspace::list_beneath(root, folder)))
      TRY(visit(workspace::join_path(folder, name), walk, is_chosen));
    return {};
  }

  const MountSpec& mount;
  int root;
  Inputs& found;
};

Result<Inputs> read_inputs(const std::string& glob, const std::vector<MountSpec>& mounts) {
  Words pattern;
  for (const auto name : split(glob, '/')) {
    if (!name.empty() && name != ".") pattern.emplace_back(name);
  }
  const GlobWalk walk(pattern, glob_fits_or_equals);
  Inputs found;
  for (const MountSpec& mount : mounts) {
    if (!exists(mount.host)) continue;
    const std::string source = TRY(real_path(mount.host));
    const auto folder = open_file(source, O_RDONLY | O_DIRECTORY);
    if (folder) {
      TRY((InputSearch{mount, folder->get(), found}.visit_folder("", walk, walk.is_match())));
    } else {
      const Fd parent = TRY(open_file(parent_path(source), O_PATH | O_DIRECTORY));
      TRY((InputSearch{mount, parent.get(), found}.visit(std::string(workspace::name_of(source)), walk,
                                                         false)));
    }
  }
  return found;
}

// Beside what a copy cannot change, this has what the set-up could read or that stays in its records. One
// caller's variables must not reach another through the checkpoint.
bool is_built_on(const Setting& setting) {
  const std::string_view key = setting.key;
  return setting.in_copy == InCopy::fixed || setting.in_copy == InCopy::same_vcpus || key == "env" ||
         key == "workdir" || key == "secrets" || key == "protect" || key == "discard";
}

// Behind a gateway, only the state folder that sent the mounts can use the checkpoint.
Result<std::string> name_state_folder() {
  std::array<char, HOST_NAME_MAX + 1> host{};
  ::gethostname(host.data(), HOST_NAME_MAX);
  return fmt::format("{}:{}", host.data(), TRY(Home::open()).data);
}

}  // namespace

Result<SetupKey> SetupKey::of(const SetupSpec& setup, const SandboxOrder& order) {
  const std::vector<MountSpec>& mounts = order.spec.workspace.mounts;
  Json settings = Json::object();
  for (const Setting& setting : mayfly::settings()) {
    if (is_built_on(setting) && order.body.contains(setting.key))
      settings[setting.key] = order.body[setting.key];
  }
  // With no mount to tell one project from another, a new text is no reason to drop the old checkpoint.
  settings["owner"] = mounts.empty() ? setup.command : TRY(name_state_folder());

  SetupKey key{.settings = sha256(encode_body(std::move(settings))).substr(0, 12)};
  Inputs inputs;
  for (const auto& glob : setup.inputs) {
    auto found = read_inputs(glob, mounts);
    if (!found) return in_context("--setup-input " + shell_quote(glob), found.error());
    if (found->empty()) key.unmatched.push_back(glob);
    inputs.merge(*found);
  }
  Json version = Json::array({MAYFLY_VERSION, setup.command});
  for (const auto& [path, content] : inputs) version.push_back(Json::array({path, content}));
  key.version = sha256(encode_body({{"version", std::move(version)}})).substr(0, 32);
  return key;
}

}  // namespace mayfly::cli

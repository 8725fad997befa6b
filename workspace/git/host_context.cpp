#include "workspace/git/host_context.h"

#include <algorithm>
#include <set>

#include "lib/base/files.h"
#include "lib/base/process.h"
#include "lib/base/sha256.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/base/wire.h"
#include "workspace/git/caller.h"
#include "workspace/git/config_in.h"
#include "workspace/git/layout.h"
#include "workspace/git/names.h"
#include "workspace/path_guard.h"
#include "workspace/paths.h"
#include "workspace/protected_paths.h"

namespace mayfly::workspace {
namespace {

// Linux allows 128 KiB in one variable.
constexpr std::size_t variable_bytes = 100 * KiB;

constexpr std::string_view context_topic = "MOUNT";

std::string variable_name(std::string_view topic, const Mount& mount, std::size_t part) {
  return fmt::format("MAYFLY_{}_{}_{}", topic, sha256(mount.host + ":" + mount.guest).substr(0, 16), part);
}

class Finder {
 public:
  Finder(const Mount& mount, const std::vector<Mount>& mounts, GitCaller caller)
      : mount_(mount), mounts_(mounts), caller_(std::move(caller)), callers_files_(caller_.files()) {}

  Result<HostGitContext> run(const Scan& scan) {
    for (const auto& [file, config] : callers_files_) {
      if (file != "/") protect(found_.protected_paths, file, Reason::git_config);
      protect_named_by(found_.protected_paths, config, file, "");
    }
    protect_mayflys_tools(found_.protected_paths);
    for (std::string folder = mount_.root(); folder != "/"; folder = parent_path(folder))
      add_checkout(folder);
    PathGuard self_running(mount_.root(), {});
    const auto add_entry = [&](const std::string& path, bool may_be_link) {
      if (name_of(path) == ".git") add_checkout(on_host(folder_of(path)));
      if (may_be_link && self_running.judge(path, true)) add_self_running_link(path);
    };
    for (const auto& [path, why] : scan.withheld) add_entry(path, true);
    for (const ScanEntry& entry : scan.entries) {
      add_entry(entry.path, S_ISLNK(entry.mode));
      if (entry.role != GitRole::config || name_of(entry.path) != "config") continue;
      const std::string git_dir = on_host(folder_of(entry.path));
      const std::string work_tree = work_tree_of(git_dir, read_git_config(git_dir + "/config"));
      add_repository(git_dir, work_tree);
      if (mount_.writable && !entry.included) TRY(add_guest_files(folder_of(entry.path), work_tree));
    }
    std::erase_if(found_.protected_paths, [&](const auto& entry) { return is_out_of_reach(entry.first); });
    return std::move(found_);
  }

 private:
  std::string on_host(std::string_view path) const { return join_path(mount_.root(), path); }

  bool is_out_of_reach(const std::string& path) const {
    return path.starts_with('/') && std::ranges::none_of(mounts_, [&](const Mount& mount) {
             return mount.writable && (is_within(path, mount.host) || is_within(mount.host, path));
           });
  }

  void add_checkout(const std::string& folder) {
    if (const std::string git_dir = git_dir_of(folder); !git_dir.empty()) add_repository(git_dir, folder);
  }

  void add_repository(const std::string& git_dir, const std::string& work_tree) {
    if (!seen_.emplace(git_dir, work_tree).second) return;
    ProtectedPaths& paths = found_.protected_paths;
    const std::string common = common_dir_of(git_dir);
    protect_hooks(paths, common + "/hooks");
    for (const std::string& file : {common + "/config", git_dir + "/config.worktree"}) {
      protect(paths, file, Reason::git_config);
      protect_named_by(paths, read_git_config(file), file, work_tree);
    }
    for (const auto& [file, config] : callers_files_) protect_named_by(paths, config, file, work_tree);
  }

  // An editor runs what `.vscode/tasks.json` leads to, also if `.vscode` is the symlink.
  void add_self_running_link(const std::string& path) {
    if (names_on_host(on_host(path)).size() > 1)
      protect(found_.protected_paths, on_host(path), Reason::runs_unasked);
  }

  Result<> add_guest_files(std::string_view git_dir, const std::string& work_tree) {
    GitConfig config = TRY(caller_.config_for_guest(on_host(git_dir)));
    make_filters_strict(config);
    match_hosts_lfs(config);
    const auto add_rules = [&](const char* key, std::string_view name, std::string rules) {
      std::erase_if(config, [&](const GitSetting& setting) { return setting.is("core", key); });
      if (rules.empty()) return;
      config.push_back({"core", "", key, mount_.guest_path(join_path(git_dir, name))});
      found_.git_files[join_path(git_dir, name)] = std::move(rules);
    };
    add_rules("attributesfile", guest_attributes_file, callers_attributes(config, work_tree));
    add_rules("excludesfile", guest_excludes_file, callers_excludes(config, work_tree));
    for (GitSetting& setting : config) {
      if (!setting.is("core", "hookspath") || setting.value.find_first_of("/~") != 0) continue;
      const std::string hooks = resolve_on_host("/", setting_path("/", setting.value));
      setting.value = guest_path_of(mounts_, hooks).value_or("/dev/null");
    }
    found_.git_files[join_path(git_dir, "config")] = format_git_config(config);
    return {};
  }

  const Mount& mount_;
  const std::vector<Mount>& mounts_;
  GitCaller caller_;
  std::map<std::string, GitConfig> callers_files_;
  std::set<std::pair<std::string, std::string>> seen_;
  HostGitContext found_;
};

}  // namespace

Result<HostGitContext> find_git_context(const Mount& mount, const Scan& scan,
                                        const std::vector<Mount>& mounts) {
  // A read-only repository's config may name a file in another mount.
  if (!mount.writable && (!scan.has_git || std::ranges::none_of(mounts, &Mount::writable))) return {};
  if (const auto passed = passed_from_outside(context_topic, mount))
    return wire::decode<HostGitContext>(*passed);
  return Finder(mount, mounts, TRY(GitCaller::ask())).run(scan);
}

std::vector<std::string> git_context_variables(const Mount& mount, const HostGitContext& git_context) {
  return variables_that_pass(context_topic, mount, wire::encode(git_context));
}

std::optional<std::string> passed_from_outside(std::string_view topic, const Mount& mount) {
  std::string text;
  for (std::size_t part = 0; const auto value = environment_variable(variable_name(topic, mount, part));
       ++part)
    text += *value;
  return text.empty() ? std::nullopt : std::optional(from_hex(text).value_or(""));
}

std::vector<std::string> variables_that_pass(std::string_view topic, const Mount& mount,
                                             std::string_view bytes) {
  const std::string text = to_hex(bytes);
  std::vector<std::string> variables;
  for (std::size_t at = 0; at < text.size(); at += variable_bytes)
    variables.push_back(variable_name(topic, mount, variables.size()) + "=" +
                        text.substr(at, variable_bytes));
  return variables;
}

}  // namespace mayfly::workspace

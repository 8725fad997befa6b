#include "workspace/git/caller.h"

#include <algorithm>

#include "lib/base/process.h"
#include "lib/base/text.h"
#include "workspace/git/config_in.h"
#include "workspace/git/layout.h"
#include "workspace/protected_paths.h"

namespace mayfly::workspace {
namespace {

// A value may be missing, which means true. A subsection may have dots in it.
GitSetting parse_listed(std::string_view text) {
  const auto name = text.substr(0, text.find('\n'));
  const auto first = name.find('.');
  const auto last = name.rfind('.');
  return {.section = std::string(name.substr(0, first)),
          .subsection = std::string(first == last ? "" : name.substr(first + 1, last - first - 1)),
          .key = std::string(name.substr(last + 1)),
          .value = std::string(name == text ? "true" : text.substr(name.size() + 1))};
}

std::string xdg_file(const char* name) {
  const std::string home = setting_path("/", environment_variable("XDG_CONFIG_HOME").value_or("~/.config"));
  return fmt::format("{}/git/{}", home, name);
}

std::string read_named_rules(const GitConfig& config, const char* key, const char* usual,
                             const std::string& work_tree) {
  const bool is_set = std::ranges::any_of(config, [&](const GitSetting& one) { return one.is("core", key); });
  return read_rules(is_set ? setting_path(work_tree, git_value(config, "core", key)) : xdg_file(usual));
}

}  // namespace

Result<std::vector<GitCaller::Listed>> GitCaller::list(const std::string& git_dir) {
  // GIT_CONFIG would make it list that file alone, though no other command reads it.
  const auto output =
      run_for_output({"env", "-u", "GIT_CONFIG", "-u", "GIT_COMMON_DIR", "git", "-C", "/", "--git-dir",
                      git_dir, "config", "-z", "--list", "--show-scope", "--show-origin"});
  if (!output) return in_context("cannot read your git config", output.error());
  const auto fields = split(*output, '\0');
  std::vector<Listed> listed;
  for (std::size_t i = 0; i + 2 < fields.size(); i += 3) {
    const auto file = fields[i + 1].starts_with("file:") ? fields[i + 1].substr(5) : "";
    listed.push_back({std::string(fields[i]), setting_path("/", file), parse_listed(fields[i + 2])});
  }
  return listed;
}

Result<GitCaller> GitCaller::ask() {
  GitCaller caller;
  if (find_program("git")) caller.outside_ = TRY(list("/dev/null"));
  return caller;
}

std::map<std::string, GitConfig> GitCaller::files() const {
  std::map<std::string, GitConfig> files{{setting_path("/", "~/.gitconfig"), {}}, {xdg_file("config"), {}}};
  if (const auto global = environment_variable("GIT_CONFIG_GLOBAL")) files[setting_path("/", *global)];
  for (const Listed& listed : outside_) files[listed.file].push_back(listed.setting);
  return files;
}

Result<GitConfig> GitCaller::config_for_guest(const std::string& git_dir) const {
  std::vector<Listed> all = outside_;
  auto place = std::ranges::find(all, "command", &Listed::scope);
  for (GitSetting& setting : read_git_config(git_dir + "/config"))
    place = all.insert(place, {"local", "", std::move(setting)}) + 1;
  // Only git can resolve `include` and `includeIf`. It is asked only when the config has one, since running
  // it for every repository would slow a mount that has hundreds.
  const auto includes = [](const Listed& one) { return one.setting.section.starts_with("include"); };
  if (std::ranges::any_of(all, includes) && find_program("git")) {
    auto listed = TRY(list(git_dir));
    // Git passes over the config of a repository that it cannot open.
    if (std::ranges::count(listed, "local", &Listed::scope) > 0) all = std::move(listed);
  }

  // A fallback identity, much as git would guess one. The caller's own settings come later and override it.
  const std::string login = environment_variable("USER").value_or("mayfly");
  GitConfig config{{"user", "", "name", login},
                   {"user", "", "email", environment_variable("EMAIL").value_or(login + "@localhost")}};
  for (const auto& [scope, file, setting] : all) {
    if (scope == "local" || (scope != "worktree" && decides_commits(setting))) config.push_back(setting);
  }
  return without_credentials(config);
}

std::string read_rules(const std::string& path) {
  std::string rules = read_host_file(path);
  if (rules.starts_with("\xEF\xBB\xBF")) rules.erase(0, 3);
  return rules.empty() || rules.ends_with('\n') ? rules : rules + "\n";
}

std::string callers_attributes(const GitConfig& config, const std::string& work_tree) {
  const std::string system =
      environment_variable("GIT_ATTR_NOSYSTEM") ? "" : read_rules("/etc/gitattributes");
  return system + read_named_rules(config, "attributesfile", "attributes", work_tree);
}

std::string callers_excludes(const GitConfig& config, const std::string& work_tree) {
  return read_named_rules(config, "excludesfile", "ignore", work_tree);
}

}  // namespace mayfly::workspace

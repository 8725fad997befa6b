#include "sandbox/workspace/git_view.h"

#include "base/files.h"
#include "base/process.h"
#include "base/text.h"
#include "sandbox/workspace/git_config.h"
#include "sandbox/workspace/git_index.h"
#include "sandbox/workspace/paths.h"

namespace mayfly::workspace {
namespace {

std::string resolve_setting(const std::string& folder, std::string_view path) {
  if (!path.starts_with("~/")) return resolve_on_host(folder, path);
  return resolve_on_host("/", join_path(environment_variable("HOME").value_or("/"), path.substr(2)));
}

}  // namespace

void add_missing_files(const Manifest& manifest, MissingFiles& missing) {
  for (const auto& [path, withheld] : manifest.withheld) {
    for (std::string_view folder = path; !withheld.in_part && !folder.empty();) {
      folder = folder_of(folder);
      const auto checkout = manifest.checkouts.find(std::string(folder));
      if (checkout != manifest.checkouts.end()) missing[checkout->second].emplace(*path_under(path, folder));
    }
  }
}

void GitView::note(const SurveyEntry& entry) {
  const std::string path = join_path(mount_.host, entry.path);
  if (entry.role == GitRole::folder) {
    note_checkout(folder_of(entry.path), path);
  } else {
    const auto link = open_file(mount_.host, O_PATH).and_then([&](const Fd& root) {
      return link_beneath(root.get(), entry.path);
    });
    if (link) manifest_.protected_paths[resolve_on_host(host_folder(entry), *link)] = Reason::git_hook;
  }
}

std::string GitView::rewrite(const SurveyEntry& entry, std::string content) {
  switch (entry.role) {
    case GitRole::pointer: return rewrite_pointer(entry, "gitdir: ", std::move(content));
    case GitRole::back_pointer: return rewrite_pointer(entry, "", std::move(content));
    case GitRole::config: return rewrite_config(entry, std::move(content));
    default: return rewrite_index(entry, std::move(content));
  }
}

std::string GitView::rewrite_pointer(const SurveyEntry& entry, std::string_view prefix, std::string content) {
  const std::string_view target = prefix.empty() ? trim(content) : git_pointer_target(content);
  if (target.empty()) return content;
  const std::string on_host = resolve_on_host(host_folder(entry), target);
  if (entry.role == GitRole::pointer) note_checkout(folder_of(entry.path), on_host);
  const auto in_guest = guest_path_of(context_.mounts, on_host);
  if (!in_guest || *in_guest == resolve_text(mount_.guest_path(folder_of(entry.path)), target))
    return content;
  return fmt::format("{}{}\n", prefix, *in_guest);
}

std::string GitView::rewrite_config(const SurveyEntry& entry, std::string content) {
  const std::string git_dir = host_folder(entry);
  const GitConfig config = parse_git_config(content);
  std::string work_tree = name_of(git_dir) == ".git" ? parent_path(git_dir) : git_dir;
  if (const auto set = git_value(config, "core", "worktree"); !set.empty()) {
    work_tree = resolve_on_host(git_dir, set);
  }
  trust_hooks(work_tree, git_value(config, "core", "hookspath"));
  for (const GitSetting& setting : config) {
    if (setting.is("include", "path") || setting.is("includeif", "path")) {
      manifest_.protected_paths[resolve_setting(git_dir, setting.value)] = Reason::git_config;
    }
  }
  if (entry.included) return content;

  auto [guest, had_credentials] = without_credentials(config);
  if (had_credentials) manifest_.withheld[entry.path] = {Reason::git_credentials, true};
  for (GitSetting& setting : guest) {
    if (!setting.is("core", "worktree")) continue;
    setting.value = guest_path_of(context_.mounts, work_tree).value_or(setting.value);
  }
  // In front, so that a repository's own identity wins.
  if (const GitCaller& caller = context_.caller; !caller.name.empty() && name_of(entry.path) == "config") {
    guest.insert(guest.begin(), {{"user", "", "name", caller.name}, {"user", "", "email", caller.email}});
  }
  return format_git_config(guest);
}

std::string GitView::rewrite_index(const SurveyEntry& entry, std::string content) {
  if (!missing_) {
    missing_ = context_.missing;
    add_missing_files(manifest_, *missing_);
  }
  const auto missing = missing_->find(host_folder(entry));
  if (missing == missing_->end()) return content;
  const auto already = assumed_unchanged(content);
  assume_unchanged(content, [&](std::string_view path) {
    if (already.contains(path)) return true;
    while (!path.empty() && !missing->second.contains(path)) path = folder_of(path);
    return !path.empty();
  });
  return content;
}

void GitView::note_checkout(std::string_view path, std::string git_dir) {
  trust_hooks(join_path(mount_.host, path), context_.caller.hooks_path);
  manifest_.checkouts[std::string(path)] = std::move(git_dir);
}

void GitView::trust_hooks(const std::string& work_tree, std::string_view hooks_path) {
  if (hooks_path.empty()) return;
  std::string hooks = resolve_setting(work_tree, hooks_path);
  // Husky points git at .husky/_, whose stubs run the scripts in .husky.
  if (name_of(hooks) == "_") hooks = parent_path(hooks);
  manifest_.protected_paths[hooks] = Reason::git_hook;
}

std::string GitView::host_folder(const SurveyEntry& entry) const {
  return join_path(mount_.host, folder_of(entry.path));
}

}  // namespace mayfly::workspace

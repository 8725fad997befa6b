#include "workspace/protected_paths.h"

#include <unistd.h>

#include <algorithm>

#include "lib/base/files.h"
#include "lib/base/process.h"
#include "lib/base/text.h"
#include "workspace/git/layout.h"
#include "workspace/git/names.h"
#include "workspace/paths.h"

namespace mayfly::workspace {
namespace {

// The kernel's own limit on symlinks, and git's on includes.
constexpr std::size_t max_links = 40;
constexpr int max_include_depth = 10;

// git-config(1) and git-lfs-config(5). Any value that starts with `!` is a shell command.
bool is_command(const GitSetting& setting) {
  return setting.value.starts_with('!') || setting.value.starts_with("ext::") ||
         among(setting.section, "alias pager") || setting.key.ends_with("command") ||
         setting.key.ends_with("cmd") || setting.key.ends_with("hook") ||
         among(setting.key,
               "clean smudge process textconv driver program helper editor pager fsmonitor askpass gitproxy "
               "external difffilter uploadpack receivepack tunnel smtpserver httpd browser args") ||
         (setting.key == "path" && among(setting.section, "difftool mergetool browser man lfs"));
}

// Every part of a shell command that might be a path: its bare words, and whatever stands in quotes.
// A variable or a substitution ends a word, so `$(git rev-parse --show-toplevel)/x` gives `/x`.
std::vector<std::string> words_of(std::string_view command) {
  std::vector<std::string> words{""};
  for (std::size_t at = 0; at < command.size(); ++at) {
    const char c = command[at];
    if (c == '\\' && at + 1 < command.size()) {
      words.back() += command[++at];
    } else if (std::string_view(" \t\n;|&<>(){}`\"'=!").find(c) == std::string::npos) {
      words.back() += c;
    } else if (!words.back().empty()) {
      words.emplace_back();
    }
  }
  for (const char quote : {'"', '\''}) {
    const auto parts = split(command, quote);
    for (std::size_t i = 1; i < parts.size(); i += 2) words.emplace_back(parts[i]);
  }
  // Some settings are a path, which no shell splits.
  words.emplace_back(command);
  return words;
}

class Protector {
 public:
  Protector(ProtectedPaths& paths, const std::string& work_tree) : paths_(paths), work_tree_(work_tree) {}

  void add(const GitConfig& config, const std::string& file, int depth = 0) {
    for (const GitSetting& setting : config) {
      if (setting.value.empty()) continue;
      if (setting.is("core", "hookspath")) {
        add_hooks(setting.value);
      } else if (setting.is("init", "templatedir")) {
        add_path(setting.value, Reason::git_hook);
      } else if (setting.is("include", "path") || setting.is("includeif", "path")) {
        // An included file is protected whatever its condition, since a task can make `onbranch:` true by
        // switching branches.
        const std::string included = setting_path(parent_path(file), setting.value);
        protect(paths_, included, Reason::git_config);
        if (depth < max_include_depth) add(read_git_config(included), included, depth + 1);
      } else if (is_command(setting)) {
        add_command(setting.value.substr(setting.value.starts_with("ext::") ? 5 : 0));
      }
    }
  }

 private:
  void add_hooks(std::string_view folder) {
    while (folder.size() > 1 && folder.ends_with('/')) folder.remove_suffix(1);
    // Husky points git at .husky/_, whose stubs run the scripts in .husky.
    if (folder.ends_with("/_")) folder.remove_suffix(2);
    add_path(folder, Reason::git_hook);
    if (!work_tree_.empty()) protect_hooks(paths_, setting_path(work_tree_, folder));
  }

  void add_command(std::string_view command) {
    const auto words = words_of(command);
    for (std::size_t i = 0; i < words.size(); ++i) {
      const std::string& word = words[i];
      if (i > 1 && words[i - 1] == "-m" && name_of(words[i - 2]).starts_with("python"))
        add_python_module(word);
      const auto slash = word.find('/');
      if (slash == std::string::npos) {
        add_bare_word(word);
        continue;
      }
      add_path(word, Reason::git_program);
      // The word may start with a variable or follow a substitution. That most likely expands to the work
      // tree or the home folder, so the rest is protected under both.
      if (!word.starts_with('$') && !word.starts_with('/')) continue;
      add_path(word.substr(slash + 1), Reason::git_program);
      add_path("~" + word.substr(slash), Reason::git_program);
    }
  }

  // Most such words are options and subcommands, so one counts only if there is a program of that name.
  void add_bare_word(const std::string& word) {
    if (word.empty()) return;
    if (const auto program = find_program(word)) protect(paths_, *program, Reason::git_program);
    const auto dot = word.rfind('.');
    const bool is_script =
        dot != std::string::npos && among(word.substr(dot + 1), "sh bash py js mjs cjs ts pl rb awk sed jq");
    if (is_script || (!work_tree_.empty() && ::access(join_path(work_tree_, word).c_str(), X_OK) == 0))
      add_path(word, Reason::git_program);
  }

  // `python -m` looks in the current folder first.
  void add_python_module(std::string module) {
    std::ranges::replace(module, '.', '/');
    for (const char* ending : {".py", "/__init__.py", "/__main__.py"})
      add_path(module + ending, Reason::git_program);
  }

  void add_path(std::string_view path, Reason reason) {
    if (!work_tree_.empty() || path.starts_with('/') || path.starts_with("~/"))
      return protect(paths_, setting_path(work_tree_, path), reason);
    const std::string anywhere = resolve_text("/", path).substr(1);
    if (!anywhere.empty() && anywhere.find('*') == std::string::npos) paths_.emplace(anywhere, reason);
  }

  ProtectedPaths& paths_;
  const std::string& work_tree_;
};

}  // namespace

std::vector<std::string> names_on_host(std::string_view path) {
  std::vector<std::string> names;
  std::string resolved = "/";
  for (std::string rest(path); !rest.empty() && names.size() < max_links;) {
    const auto slash = std::min(rest.find('/'), rest.size());
    const std::string next = resolve_text(resolved, rest.substr(0, slash));
    rest.erase(0, slash + 1);
    const auto target = read_link(next);
    if (!target) {
      resolved = next;
      continue;
    }
    names.push_back(rest.find("..") == std::string::npos ? resolve_text(next, "./" + rest) : next);
    if (target->starts_with('/')) resolved = "/";
    rest.insert(0, *target + "/");
  }
  names.push_back(resolved);
  return names;
}

void protect(ProtectedPaths& paths, std::string_view path, Reason reason) {
  for (const std::string& name : names_on_host(path)) {
    // Any other reason replaces `git_program`, which is the only one that does not cover a folder's content.
    Reason& known = paths.try_emplace(name, reason).first->second;
    if (known == Reason::git_program) known = reason;
  }
}

void protect_hooks(ProtectedPaths& paths, const std::string& folder) {
  protect(paths, folder, Reason::git_hook);
  for (const auto& name : names_in(folder)) {
    if (read_link(join_path(folder, name))) protect(paths, join_path(folder, name), Reason::git_hook);
  }
}

void protect_mayflys_tools(ProtectedPaths& paths) {
  const std::string folders = environment_variable("PATH").value_or("");
  for (const auto folder : split(folders, ':')) {
    const std::string absolute = absolute_path(folder.empty() ? "." : std::string(folder)).value_or("/");
    for (const char* name : {"mayfly", "mayfly-sh", "env", "git", "git-lfs", "mke2fs", "qemu-system-x86_64",
                             "skopeo", "systemd-run"})
      protect(paths, join_path(absolute, name), Reason::git_program);
  }
}

void protect_named_by(ProtectedPaths& paths, const GitConfig& config, const std::string& file,
                      const std::string& work_tree) {
  Protector(paths, work_tree).add(config, file);
}

std::string setting_path(const std::string& folder, std::string_view value) {
  if (value.starts_with("~/")) return join_path(environment_variable("HOME").value_or("/"), value.substr(2));
  return value.starts_with('/') ? std::string(value) : join_path(folder, value);
}

}  // namespace mayfly::workspace

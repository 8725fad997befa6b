#include "sandbox/workspace/git_layout.h"

#include "base/files.h"
#include "base/process.h"
#include "base/sha256.h"
#include "base/text.h"
#include "sandbox/workspace/git_config.h"
#include "sandbox/workspace/paths.h"

namespace mayfly::workspace {
namespace {

// Empty unless it is a small regular file.
std::string read_small(const std::string& folder, const std::string& name, std::size_t limit) {
  const auto root = open_file(folder, O_PATH | O_DIRECTORY);
  if (!root) return "";
  const auto status = status_beneath(root->get(), name);
  if (!status || !S_ISREG(status->st_mode)) return "";
  return read_beneath(root->get(), name, limit).value_or("");
}

// Where a file that holds one path leads; empty if there is no such file.
std::string follow(const std::string& folder, const std::string& name) {
  const std::string text = read_small(folder, name, max_git_pointer_bytes);
  return trim(text).empty() ? "" : resolve_on_host(folder, trim(text));
}

std::string variable_name(const std::string& folder) { return "MAYFLY_GIT_" + sha256(folder).substr(0, 16); }

// Lines of a key and its value. The exit status is 1 if there are none.
std::string ask_git(const std::string& folder) {
  return run_for_output(
             {"git", "-C", folder, "config", "--get-regexp", R"(^(user\.(name|email)|core\.hookspath)$)"})
      .value_or("");
}

}  // namespace

std::string_view git_pointer_target(std::string_view text) {
  constexpr std::string_view prefix = "gitdir: ";
  return text.starts_with(prefix) ? trim(text.substr(prefix.size())) : "";
}

std::optional<std::string> linked_repository(const std::string& checkout) {
  const std::string pointer = read_small(checkout, ".git", max_git_pointer_bytes);
  if (git_pointer_target(pointer).empty()) return std::nullopt;
  std::string git_dir = resolve_on_host(checkout, git_pointer_target(pointer));
  if (!exists(git_dir + "/HEAD")) return std::nullopt;
  if (std::string common = follow(git_dir, "commondir"); !common.empty()) {
    const bool belongs = parent_path(git_dir) == common + "/worktrees" && exists(common + "/HEAD") &&
                         follow(git_dir, "gitdir") == checkout + "/.git";
    return belongs ? std::optional(std::move(common)) : std::nullopt;
  }
  for (const char* file : {"config", "config.worktree"}) {
    const auto config = parse_git_config(read_small(git_dir, file, max_git_config_bytes));
    const std::string worktree = git_value(config, "core", "worktree");
    if (!worktree.empty() && resolve_on_host(git_dir, worktree) == checkout) return git_dir;
  }
  return std::nullopt;
}

GitCaller git_caller(const std::string& folder) {
  const auto passed = environment_variable(variable_name(folder));
  const std::string answer = passed ? from_hex(*passed).value_or("") : ask_git(folder);
  GitCaller caller;
  for (const auto line : split_lines(answer)) {
    const auto key = line.substr(0, line.find(' '));
    const auto value = trim(line.substr(key.size()));
    if (key == "user.name") caller.name = value;
    if (key == "user.email") caller.email = value;
    if (key == "core.hookspath") caller.hooks_path = value;
  }
  // As git itself would guess.
  const std::string login = environment_variable("USER").value_or("mayfly");
  if (caller.name.empty()) caller.name = login;
  if (caller.email.empty()) caller.email = environment_variable("EMAIL").value_or(login + "@localhost");
  return caller;
}

std::string git_caller_variable(const std::string& folder) {
  const GitCaller caller = git_caller(folder);
  return fmt::format("{}={}", variable_name(folder),
                     to_hex(fmt::format("user.name {}\nuser.email {}\ncore.hookspath {}\n", caller.name,
                                        caller.email, caller.hooks_path)));
}

}  // namespace mayfly::workspace

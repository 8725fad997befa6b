// Why a file did not cross the boundary.
#pragma once

#include <cstdint>
#include <string_view>

namespace mayfly::workspace {

// Records on disk hold these numbers: add only at the end.
enum class Reason : std::uint8_t {
  none,
  excluded,
  credential,
  git_credentials,  // the file entered without them
  special_file,
  unreadable,
  mayfly_state,
  mount_point,
  withheld_in,
  git_hook,
  git_config,
  git_pointer,
  git_worktree,
  git_lock,
  symlink_outside,
  conflict,
  lost,
  tokens,  // the file entered without them
  git_private,
  git_object,
  git_housekeeping,
  git_other,
  runs_unasked,
  run_settings,
  git_program,
  git_removal,
  git_unsound,
  ignored,
  uncovers_ignored,
};

// Whether the change could have come back, but did not.
constexpr bool is_unapplied(Reason held) { return held == Reason::conflict || held == Reason::lost; }

struct ReasonText {
  std::string_view name;    // in the log
  std::string_view phrase;  // on stderr; empty if no work is lost, so that nothing is said or kept
  bool can_include = false;
};

constexpr ReasonText describe(Reason reason) {
  switch (reason) {
    case Reason::none: break;
    case Reason::excluded: return {"excluded", "excluded paths", true};
    case Reason::credential: return {"credential", "credential files", true};
    case Reason::git_credentials: return {"git_credentials", "the credentials in git config and logs", true};
    case Reason::special_file: return {"special_file", "sockets, FIFOs or devices"};
    case Reason::unreadable: return {"unreadable", "unreadable files"};
    case Reason::mayfly_state: return {"mayfly_state", "Mayfly's own state"};
    case Reason::mount_point: return {"mount_point", ""};
    case Reason::withheld_in: return {"withheld_in", "changes to paths that it was not given"};
    case Reason::git_hook: return {"git_hook", "git hooks", true};
    case Reason::git_config: return {"git_config", "git config", true};
    case Reason::git_pointer: return {"git_pointer", "git pointer files", true};
    case Reason::git_worktree: return {"git_worktree", "the records of git worktrees", true};
    case Reason::git_lock: return {"git_lock", "git lock files", true};
    case Reason::symlink_outside: return {"symlink_outside", "symlinks that point outside the mount", true};
    case Reason::conflict: return {"conflict", ""};
    case Reason::lost: return {"lost", ""};
    case Reason::tokens: return {"tokens", "the tokens in package managers' settings", true};
    case Reason::git_private: return {"git_private", "", true};
    case Reason::git_object: return {"git_object", "git objects that are forged or damaged"};
    case Reason::git_housekeeping: return {"git_housekeeping", "", true};
    case Reason::git_other: return {"git_other", "git's other files", true};
    case Reason::runs_unasked: return {"runs_unasked", "files that your tools run by themselves", true};
    case Reason::run_settings: return {"run_settings", "protected files (such as this run's settings)", true};
    case Reason::git_program: return {"git_program", "programs that your git config names", true};
    case Reason::git_removal: return {"git_removal", "the removal of git repositories", true};
    case Reason::git_unsound: return {"git_unsound", "changes that would break a git repository", true};
    case Reason::ignored: return {"ignored", "", true};
    case Reason::uncovers_ignored:
      return {"uncovers_ignored", "changes that would uncover your ignored files", true};
  }
  return {};
}

}  // namespace mayfly::workspace

// Why a file did not cross the boundary.
#pragma once

#include <cstdint>
#include <string_view>

namespace mayfly::workspace {

// Cached manifests store these numbers: add only at the end.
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
};

struct ReasonText {
  std::string_view name;    // in the log
  std::string_view phrase;  // on stderr; empty if it needs no summary there
  bool can_include = false;
};

constexpr ReasonText describe(Reason reason) {
  switch (reason) {
    case Reason::none: break;
    case Reason::excluded: return {"excluded", "excluded paths", true};
    case Reason::credential: return {"credential", "credential files", true};
    case Reason::git_credentials: return {"git_credentials", "the credentials in git config", true};
    case Reason::special_file: return {"special_file", "sockets, FIFOs or devices"};
    case Reason::unreadable: return {"unreadable", "unreadable files"};
    case Reason::mayfly_state: return {"mayfly_state", "Mayfly's own state"};
    case Reason::mount_point: return {"mount_point", ""};
    case Reason::withheld_in: return {"withheld_in", "changes to paths that it was not given"};
    case Reason::git_hook: return {"git_hook", "git hooks", true};
    case Reason::git_config: return {"git_config", "git config", true};
    case Reason::git_pointer: return {"git_pointer", "git pointer files", true};
    case Reason::git_worktree: return {"git_worktree", "the removal of git worktrees", true};
    case Reason::git_lock: return {"git_lock", "git lock files", true};
    case Reason::symlink_outside: return {"symlink_outside", "symlinks that point outside the mount"};
    case Reason::conflict: return {"conflict", ""};
    case Reason::lost: return {"lost", ""};
  }
  return {};
}

}  // namespace mayfly::workspace

// The git config that a guest gets: what decides the content of a commit, and no credentials.
#pragma once

#include "workspace/git/config.h"

namespace mayfly::workspace {

bool has_credentials(const GitConfig& config);

// Of a repository's own settings: what git's core commands use, less what needs the caller's keys.
GitConfig without_credentials(const GitConfig& config);

// Whether a setting from the caller's global or system config must hold in the guest too. Most do not:
// they name editors, pagers and helpers that the guest lacks.
bool decides_commits(const GitSetting& setting);

// Adds what makes the guest's git stop where it cannot run a filter as the host does. Left to itself, git
// would commit the unfiltered file.
void make_filters_strict(GitConfig& config);

// An image may set up LFS for everyone. Where the host has none, this turns it off again.
void match_hosts_lfs(GitConfig& config);

// The host's files become one in the guest, and `git config user.name X` refuses a key that is there twice.
GitConfig without_overruled(GitConfig config);

}  // namespace mayfly::workspace

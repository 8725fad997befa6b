// A mount's git indexes are packed to describe files that belong to root. For a task that runs as someone
// else, git would take every file for changed and read it. So the agent puts that user's ids in.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lib/base/users.h"

namespace mayfly::agent {

// The indexes of the packed mount at this folder; nothing if it has no git files at all.
std::optional<std::vector<std::string>> list_git_indexes(const std::string& disk);

// An index that cannot be changed only makes git slower, so a failure is passed over.
void give_git_indexes_to(const User& user, int mount, const std::vector<std::string>& indexes);

}  // namespace mayfly::agent

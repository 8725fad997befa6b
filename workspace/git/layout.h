// Where the host's git keeps things (gitrepository-layout(5)).
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "workspace/git/config.h"

namespace mayfly::workspace {

// Empty unless it is a regular file within the limit.
std::string read_host_file(const std::string& path, std::size_t limit = max_git_config_bytes);

// One file's settings, without those that it includes.
GitConfig read_git_config(const std::string& path);

// The path in a `.git` file; empty if the text is no such pointer.
std::string_view git_pointer_target(std::string_view text);

// The git folder that a folder's `.git` is or points at; empty if it has none.
std::string git_dir_of(const std::string& checkout);

// The git folder that has the objects and the config: another one for a linked worktree's.
std::string common_dir_of(const std::string& git_dir);

// Where git runs a repository's hooks and filters: in its work tree, or for a bare one in the git folder.
std::string work_tree_of(const std::string& git_dir, const GitConfig& config);

// The repository of a linked worktree or a submodule. Anyone can write a `.git` file that points at
// a repository, so this finds only one that names the checkout in return.
std::optional<std::string> linked_repository(const std::string& checkout);

}  // namespace mayfly::workspace

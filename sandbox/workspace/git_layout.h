// Where the host's git keeps things (gitrepository-layout(5)), and what it knows of the caller.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace mayfly::workspace {

inline constexpr std::size_t max_git_pointer_bytes = 8192;

// The path in a `.git` file; empty if the text is no such pointer.
std::string_view git_pointer_target(std::string_view text);

// The repository of a linked worktree or a submodule. Anyone can write a `.git` file that points at
// a repository, so this finds only one that names the checkout in return.
std::optional<std::string> linked_repository(const std::string& checkout);

// What git's whole config, the caller's own files included, comes to in one folder.
struct GitCaller {
  std::string name;
  std::string email;
  std::string hooks_path;
};

// Takes it from the environment, if a process outside the emulated host put it there; else asks git,
// whose `config` command runs nothing from a repository.
GitCaller git_caller(const std::string& folder);

// The NAME=VALUE that does so.
std::string git_caller_variable(const std::string& folder);

}  // namespace mayfly::workspace

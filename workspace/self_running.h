// Files that programs on the host run, or take commands from, without being asked to.
#pragma once

#include <array>
#include <string_view>

namespace mayfly::workspace {

// Each is in lower case and counts in every folder. A folder covers what is in it, and a name may have one
// `*`. A Makefile or a package.json is not here: it runs only when its owner asks.
// clang-format off
inline constexpr auto self_running_files = std::to_array<std::string_view>({
  // Editors, when they open a folder or save a file.
  ".vscode/tasks.json", ".vscode/settings.json", ".vscode/launch.json", ".vscode/mcp.json", "*.code-workspace",
  ".devcontainer.json", ".devcontainer/devcontainer.json", ".devcontainer/*/devcontainer.json",
  ".idea/workspace.xml", ".idea/watchertasks.xml", ".idea/startup.xml", ".idea/runconfigurations", ".idea/tools",
  ".zed/settings.json", ".zed/tasks.json", ".zed/debug.json", ".helix/config.toml", ".helix/languages.toml",
  ".exrc", ".vimrc", ".lvimrc", ".nvimrc", ".nvim.lua", ".lazy.lua", ".dir-locals*.el",

  // Coding agents, when they start: their hooks, servers and permissions.
  ".mcp.json", ".claude/settings*.json", ".claude/hooks", ".claude/commands", ".claude/agents", ".claude/skills",
  ".cursor/mcp.json", ".cursor/hooks*", ".cursor/cli.json", ".cursor/environment.json",
  ".codex/config.toml", ".codex/hooks*", ".gemini/settings.json", ".aider.conf.yml", ".windsurf/hooks*",
  ".roo/mcp.json", ".kiro/hooks", ".kiro/settings", ".continue/mcpservers", ".amazonq/mcp.json",
  ".clinerules/hooks", ".github/hooks", "opencode.json*", ".opencode/plugin*", ".opencode/tool*",

  // Shells and interpreters, when they start or enter a folder.
  ".envrc", ".direnv", ".autoenv*.zsh", "mise.toml", "mise.*.toml", ".mise.toml", ".mise.*.toml", ".rtx.toml",
  ".mise/config*.toml", ".config/mise*", ".profile", ".bashrc", ".bash_profile", ".bash_login", ".zshrc",
  ".zshenv", ".zprofile", ".zlogin", ".gdbinit", ".lldbinit", ".rprofile",

  // Mayfly itself, for which this file marks a project's top and holds its grants.
  "mayfly.json",

  // Hook runners, at the next commit.
  ".pre-commit-config.y*ml", "prek.toml", ".husky", ".huskyrc*", "husky.config.*js", ".lintstagedrc*",
  "lint-staged.config.*", "lefthook*.yml", "lefthook*.yaml", "lefthook*.toml", "lefthook*.json",
  ".lefthook*", ".config/lefthook*",
  ".overcommit.yml", ".git-hooks", ".simple-git-hooks*",

  // Other version control systems' config, which names hooks as git's does.
  ".hg/hgrc", ".sl/config", ".jj/repo/config.toml",
});
// clang-format on

}  // namespace mayfly::workspace

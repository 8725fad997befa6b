// What a mount's files mean on the host, as far as that is decided outside the mount: by the caller's git
// config, by a repository above the mount, and by symlinks. It is found anew for each run.
#pragma once

#include "workspace/pack/scan.h"

namespace mayfly::workspace {

struct HostGitContext {
  // By path in the mount: the content that the guest gets in place of a git folder's config, and beside it.
  std::map<std::string, std::string, std::less<>> git_files;
  ProtectedPaths protected_paths;

  void fields(auto& visit) { visit(git_files, protected_paths); }
};

// Takes the context from the environment, if a process outside the emulated host put it there.
Result<HostGitContext> find_git_context(const Mount& mount, const Scan& scan,
                                        const std::vector<Mount>& mounts);

// The NAME=VALUE entries that pass the context to an emulated host.
std::vector<std::string> git_context_variables(const Mount& mount, const HostGitContext& git_context);

// The same for any bytes about a mount; and those bytes, in the emulated host.
std::vector<std::string> variables_that_pass(std::string_view topic, const Mount& mount,
                                             std::string_view bytes);
std::optional<std::string> passed_from_outside(std::string_view topic, const Mount& mount);

}  // namespace mayfly::workspace

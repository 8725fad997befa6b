// What the agent is told to run, from the image's configuration and the caller's settings, by Docker's rules.
#pragma once

#include <string>
#include <vector>

#include "agent/protocol.h"
#include "lib/policy/spec.h"
#include "rootfs/image.h"

namespace mayfly {

// One command, on top of the sandbox's own settings.
struct ExecRequest {
  std::vector<std::string> argv;
  std::vector<std::string> env;
  std::string workdir;
  bool input = false;
  std::optional<agent::WindowSize> terminal;
  bool keep_children = false;
  std::optional<Duration> timeout;  // the sandbox's deadline holds anyway
  std::string user;
  bool detached = false;  // its output stays in the guest, for attach()
  bool awaits_reader = false;
  std::string context;  // makes it a cell of Python, whose code is its input
};

// The image's variables over a default PATH.
std::vector<std::string> base_environment(const rootfs::ImageConfig& image);

// The entrypoint, then the command or else the image's. Replacing the entrypoint drops the image's command.
Result<std::vector<std::string>> full_command(const Spec& spec, const rootfs::ImageConfig& image,
                                              const std::vector<std::string>& command);

// What all commands of a sandbox start from. None of it comes from the owner's environment.
struct TaskDefaults {
  // `mounts_env` is what git needs in the mounts.
  static TaskDefaults make(const Spec& spec, const rootfs::ImageConfig& image, const std::string& host_name,
                           const std::vector<std::string>& mounts_env);

  // Later variables win: the image's, the network's, the sandbox's, and last the command's.
  agent::Exec exec_for(const ExecRequest& request, std::vector<std::string> placeholders,
                       bool has_own_roots) const;

  std::vector<std::string> image_env;
  std::vector<std::string> own_env;
  std::string workdir;
  std::string user;
};

}  // namespace mayfly

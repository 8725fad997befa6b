// What the agent is told to run, from the image's configuration and the caller's wishes, by Docker's rules.
#pragma once

#include <string>
#include <vector>

#include "agent/protocol.h"
#include "rootfs/image.h"
#include "sandbox/spec.h"

namespace mayfly {

// The image's variables over a default PATH. Nothing of the caller's environment.
std::vector<std::string> base_environment(const rootfs::ImageConfig& image);

// The entrypoint, then the command or else the image's. Replacing the entrypoint drops the image's command.
Result<std::vector<std::string>> full_command(const Spec& spec, const rootfs::ImageConfig& image,
                                              const std::vector<std::string>& command);

// What makes common TLS clients trust the sandbox's certificate authority.
std::vector<std::string> trust_environment();

// The same for Java, whose one variable may already hold other options.
void add_java_trust(std::vector<std::string>& env);

}  // namespace mayfly

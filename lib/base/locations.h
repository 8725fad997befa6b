// Where Mayfly's installed files and its state are.
#pragma once

#include <string>

#include "lib/base/result.h"

namespace mayfly {

// The installed files, found relative to the running program.
struct Install {
  static Result<Install> find();

  std::string program(const std::string& name) const { return prefix + "/bin/" + name; }
  std::string file(const std::string& name) const { return prefix + "/lib/mayfly/" + name; }

  // The hint for a missing or damaged part.
  std::string how_to_repair() const;

  std::string prefix;
};

// The user's own settings for Mayfly. It may not exist.
Result<std::string> configuration_folder();

// State: everything under $MAYFLY_HOME, or else in the XDG folders. Each folder has mode 0700.
struct Home {
  static Result<Home> open();

  // Agents' programs and conversations. The folders in it are the only state that may be mounted.
  std::string agents() const { return data + "/agents"; }

  std::string data;   // images, logs, and changes kept after a conflict
  std::string cache;  // templates and packed mounts, safe to delete; $MAYFLY_CACHE_DIR moves it alone
  std::string run;    // live sandboxes' jails and sockets; $MAYFLY_RUN_DIR moves it alone
};

}  // namespace mayfly

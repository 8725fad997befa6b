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

// State: everything under $MAYFLY_HOME, or else in the XDG folders. Each folder has mode 0700.
struct Home {
  static Result<Home> open();

  std::string data;   // images, logs, and changes kept after a conflict
  std::string cache;  // templates and packed mounts, safe to delete; $MAYFLY_CACHE_DIR moves it alone
  std::string run;    // live sandboxes' jails and sockets; $MAYFLY_RUN_DIR moves it alone
};

}  // namespace mayfly

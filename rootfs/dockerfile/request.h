// What `mayfly` or a pool asks of the builder. It goes to `mayfly-image dockerfile` on standard input.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "lib/base/units.h"

namespace mayfly::rootfs::dockerfile {

struct Request {
  std::string name;
  std::string dockerfile;                   // its text
  std::string folder;                       // the context; empty if there is none
  std::string ignore;                       // the text of its .dockerignore
  std::map<std::string, std::string> tars;  // more contexts, for COPY --from: their names and paths
  std::map<std::string, std::string> arguments;
  std::string target;
  std::uint64_t max_bytes = 64 * GiB;                 // for all its layers together
  std::string limit_name = "the pool's image_quota";  // of max_bytes, for errors
  std::uint64_t max_memory = 0;                       // of the builder itself; 0 for no limit
  std::string tenant;                                 // tenants share no cached steps
  bool no_cache = false;
  bool quiet = false;

  // The command that runs a RUN, with the sandbox's policy. `mayfly image step` takes what is added to it.
  std::vector<std::string> runner;

  // All of that policy that could change a RUN's outcome.
  std::string policy;

  // Set for a pool's build: the only images that it may use, by the names that the Dockerfile has for them.
  // Such a build pulls no image, caches no step if it fails, and makes an image that the pool may drop.
  std::optional<std::map<std::string, std::string>> only_images;

  void fields(auto& visit) {
    visit(name, dockerfile, folder, ignore, tars, arguments, target, max_bytes, limit_name, max_memory,
          tenant, no_cache, quiet, runner, policy, only_images);
  }
};

}  // namespace mayfly::rootfs::dockerfile

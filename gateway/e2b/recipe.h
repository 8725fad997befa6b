// A template's steps, as the SDK sends them, turned into a request to the pool for a Dockerfile's build.
#pragma once

#include "gateway/e2b/answers.h"

namespace mayfly::gateway::e2b {

struct Recipe {
  static Result<Recipe> parse(const Json& request);

  std::string base;
  bool base_is_template = false;
  std::string dockerfile;                       // its FROM names the base as `base_name`
  std::map<std::string, std::string> contexts;  // the hashes of uploads, by the Dockerfile's names for them
  bool no_cache = false;
  std::string start_command;
  std::string ready_command;
  std::string user;     // after the last step
  std::string workdir;  // likewise; empty if no step sets one

  static constexpr const char* base_name = "template-base";
};

// As E2B runs a template's commands.
std::vector<std::string> in_login_shell(const std::string& script);

}  // namespace mayfly::gateway::e2b

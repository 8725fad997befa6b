// The pool's sandboxes, as E2B's API describes them.
#pragma once

#include "gateway/e2b/answers.h"
#include "lib/api/answers.h"

namespace mayfly::gateway::e2b {

// What E2B knows of a sandbox and the pool does not. It is kept in a label.
struct Marks {
  static constexpr const char* label = "e2b";

  // For a sandbox that was not made through this API, they follow from its image and labels.
  static Marks of(const api::SandboxInfo& sandbox);
  std::string text() const;

  std::string template_id;
  std::vector<std::string> metadata;  // which labels are metadata; the others come from a snapshot
  bool is_public = false;             // its ports need no token
};

// `running` or `paused`, or else empty if it is ending or cannot be read.
std::string state_of(const api::SandboxInfo& sandbox);

Json describe_listed(const api::SandboxInfo& sandbox);

}  // namespace mayfly::gateway::e2b

// What an agent finds in the guest's home folder: the user's own set-up for it, copied one way and with no
// login, and a link to the project's conversations.
#pragma once

#include "cli/agent/profile.h"
#include "cli/remote/client.h"
#include "lib/api/requests.h"

namespace mayfly::cli {

inline constexpr const char* conversations_place = "/opt/mayfly/conversations";

// The real paths of the files and folders that this is made from.
Words home_sources(const Profile& profile);

struct HomeOrder {
  const Profile& profile;
  const Spec& spec;
  const api::ExecSettings& command;  // the agent's
  std::string project;
  std::string key;  // the variable that has the model's key; may be empty
  Words secrets;    // values that no copied file may hold
};

Result<> furnish_home(const PoolClient& pool, const std::string& sandbox, const HomeOrder& order);

}  // namespace mayfly::cli

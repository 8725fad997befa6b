// The user's own pools, which commands start on demand and find without being told where.
//
// Each has a folder in the run folder's `pools`, and a keeper (keeper.cpp) that ends it once it is empty.
// Three locks keep them apart:
//   - Every client holds the folder, shared. The keeper ends the pool only while it holds the folder alone.
//   - Whoever holds `turn` may start the pool.
//   - The keeper locks `address` for as long as the pool answers there.
#pragma once

#include <memory>

#include "lib/base/fd.h"
#include "lib/program/arguments.h"

namespace mayfly::cli {

// An emulated pool is behind a gateway, which knows the user by this name.
inline constexpr const char* own_tenant = "own-emulated";

struct OwnPool {
  // The one for new work: that of the installed programs and of the caller's environment.
  static Result<OwnPool> start(bool emulate);

  // All that are running, whichever programs started them.
  static Result<std::vector<OwnPool>> running();

  // The one to ask about a sandbox. It is started if the sandbox is paused, or has left changes with it.
  // Fails as `not_found` if none could know of the sandbox.
  static Result<OwnPool> find(const std::string& sandbox);

  // For the keeper. Clients find the pool until the descriptor is closed.
  Result<Fd> publish(const std::string& folder) const;

  std::string address;       // a socket, or a gateway's URL
  std::string key;           // for a gateway
  std::shared_ptr<Fd> hold;  // the pool does not end while a copy of this lives
};

// `mayfly keep-pool FOLDER [--emulate]` is the keeper, which only OwnPool::start() runs. It closes its
// standard output and these descriptors once the pool answers.
inline constexpr std::string_view keeper_command_name = "keep-pool";
inline constexpr int keepers_hold_fd = 3;
inline constexpr int keepers_turn_fd = 4;
Result<int> keeper_command(const Words& words);

// How long an empty pool stays.
inline constexpr const char* linger_variable = "MAYFLY_POOL_LINGER";

}  // namespace mayfly::cli

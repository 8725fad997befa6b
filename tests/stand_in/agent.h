// A guest that is two plain folders for each mount, and an agent for it that runs in the pool's own process.
#pragma once

#include <condition_variable>
#include <mutex>
#include <set>

#include "agent/mounts/activity_watch.h"
#include "agent/mounts/moves.h"
#include "agent/protocol.h"

namespace mayfly::stand_in {

class Guest {
 public:
  explicit Guest(std::string folder) : folder_(std::move(folder)) {}
  ~Guest();

  // It has lowerN and mergedN for each mount.
  const std::string& folder() const { return folder_; }
  // Serves one connection.
  void serve(Fd socket);
  // While it is paused, requests wait.
  void set_paused(bool is_paused);
  void kill();
  bool is_alive();

 private:
  Result<> answer(int socket, const agent::Frame& request);
  Result<> run_command(int socket, const agent::Exec& exec);
  agent::MoveTracker& moves_in(std::size_t mount);
  std::string on_host(const std::string& guest_path);

  const std::string folder_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<agent::Mount> mounts_;
  agent::ActivityWatch activity_;
  std::map<std::size_t, agent::MoveTracker> moves_;
  std::set<int> sockets_;
  bool is_paused_ = false;
  bool is_alive_ = true;
};

}  // namespace mayfly::stand_in

// Where `mayfly log` reads a run from: files, or a pool.
//
// If a run's mounts were sent to a server, the client logs their files and the server logs the rest. The
// client's log takes in the server's when the sandbox ends. Until then it has no `start`, and the two are
// read as one.
#pragma once

#include "cli/log/reader.h"
#include "cli/remote/client.h"

namespace mayfly::cli {

struct LogSource {
  // By a file's name, a sandbox's name or the start of an id; the latest if `wanted` is empty.
  static Result<LogSource> find_here(const Home& home, const std::string& wanted);
  static Result<LogSource> find_in_pool(const PoolClient& pool, const std::string& wanted);
  // Its path is empty if there is none.
  static LogSource find_by_id(const Home& home, const std::string& id);

  // One for each run, oldest first.
  static std::vector<LogSource> all_here(const Home& home);
  // Only the sandboxes that are alive.
  static Result<std::vector<LogSource>> live_in_pool(const PoolClient& pool);

  Result<> read(FileRecords files, const TakeRecord& take) const;

  // Reads on until the sandbox has ended. Calls `caught_up` whenever it has to wait for more.
  Result<> follow(const Home& home, const TakeRecord& take, const std::function<Result<>()>& caught_up) const;

  std::string id;
  std::string path;          // empty if no part is on this machine
  std::string servers_path;  // of the server's part, if that is in this state folder too
  const PoolClient* pool = nullptr;
  bool is_stored = false;  // the pool has only the log, and no longer knows the sandbox
};

}  // namespace mayfly::cli

// Where `mayfly log` reads from: a file, or a pool.
#pragma once

#include "cli/log/reader.h"
#include "cli/remote/client.h"

namespace mayfly::cli {

struct LogSource {
  // By a file's name or the start of an id; the latest if `wanted` is empty.
  static Result<LogSource> find_here(const Home& home, const std::string& wanted);
  static Result<LogSource> find_in_pool(const PoolClient& pool, const std::string& wanted);

  // Oldest first. Of a pool, only the sandboxes that are alive.
  static std::vector<LogSource> all_here(const Home& home);
  static Result<std::vector<LogSource>> all_in_pool(const PoolClient& pool);

  Result<> read(bool skip_files, const TakeRecord& take) const;

  // Reads on until the sandbox has ended. Calls `caught_up` whenever it has to wait for more.
  Result<> follow(const Home& home, const TakeRecord& take, const std::function<Result<>()>& caught_up) const;

  std::string id;
  std::string path;
  const PoolClient* pool = nullptr;
};

}  // namespace mayfly::cli

// Requests about a guest's files that move no file's content. Each is logged as an `fs` record.
#pragma once

#include "sandbox/sandbox.h"

namespace mayfly {

inline constexpr std::size_t max_listed_files = 10'000;

struct FileListing {
  std::vector<agent::FileEntry> entries;
  bool truncated = false;
};

// Any action but `watch`. A removal gives no entry, a list gives any number, and the others give one.
Result<FileListing> request_files(Sandbox& sandbox, const agent::FileRequest& request);

// Passes on the events that `channel`, which has asked for this watch, brings, until the folder is gone.
Result<> read_watch(Sandbox& sandbox, const agent::FileRequest& request, AgentChannel& channel,
                    const std::function<Result<>()>& on_ready,
                    const std::function<Result<>(const agent::FileEvent&)>& take);

}  // namespace mayfly

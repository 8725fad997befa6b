// Requests about a guest's files. Those that move no file's content are logged as `fs` records.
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

// `channel` has asked for this watch. Passes its events on until the folder is gone.
Result<> read_watch(Sandbox& sandbox, const agent::FileRequest& request, AgentChannel& channel,
                    const std::function<Result<>()>& on_ready,
                    const std::function<Result<>(const agent::FileEvent&)>& take);

// Moving one file into or out of a sandbox. Each logs the file with its hash.
Result<> read_guest_file(Sandbox& sandbox, const std::string& path, const TakeBytes& take);
Result<> write_guest_file(Sandbox& sandbox, const agent::PutFile& file, const NextBytes& next);

}  // namespace mayfly

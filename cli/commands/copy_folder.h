// Copying a folder into or out of a pool's sandbox, as a tar.
#pragma once

#include "cli/remote/client.h"

namespace mayfly::cli {

struct GuestFile {
  std::string sandbox;
  std::string path;
};

// What is at a guest path, with symlinks followed.
struct GuestEntry {
  static Result<GuestEntry> find(const PoolClient& pool, const GuestFile& file);

  std::string path;  // absolute
  bool is_folder = false;
  unsigned mode = 0;
};

struct Patterns {
  Words exclude;
  Words include;
};

// As with `cp -r`, a target that is a folder gets the source inside it, unless the source ends in `/.`.
Result<> copy_folder_in(const PoolClient& pool, const std::string& source, unsigned mode, GuestFile target,
                        const Patterns& patterns);

// A target of `-` is standard output, which gets the tar. Returns the exit status.
Result<int> copy_folder_out(const PoolClient& pool, const GuestFile& source, const GuestEntry& entry,
                            std::string target, const Patterns& patterns);

}  // namespace mayfly::cli

// The host's files that a sandbox is asked to have, and what becomes of its changes to them.
#pragma once

#include <string>
#include <vector>

#include "lib/base/units.h"

namespace mayfly {

struct MountSpec {
  // As parse_mount() takes it.
  std::string text() const { return fmt::format("{}:{}:{}", host, guest, writable ? "rw" : "ro"); }

  std::string host;
  std::string guest;
  bool writable = false;
};

struct WorkspaceSpec {
  std::vector<MountSpec> mounts;
  std::vector<std::string> exclude;
  std::vector<std::string> include;
  std::vector<std::string> protect;  // host paths that no change may come back to
  bool discard = false;
  bool live = false;
  bool skip_ignored = false;
  std::string changes_to;
  std::uint64_t max_bytes = 2 * GiB;  // the most that one write-back may bring out, over all mounts
};

}  // namespace mayfly

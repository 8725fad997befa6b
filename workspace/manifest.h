// What went into a mount's disk and what did not. It is cached beside the disk.
#pragma once

#include <cstdint>
#include <ctime>
#include <map>
#include <string>
#include <vector>

#include "lib/base/wire.h"
#include "workspace/reason.h"

namespace mayfly::workspace {

// Records on disk hold these numbers: add only at the end.
enum class Kind : std::uint8_t { directory, file, symlink, special };

Kind kind_of(mode_t mode);

// The bits that may be written back: never setuid or setgid.
std::uint32_t safe_mode(Kind kind, std::uint32_t mode);

// One entry of a mount, as the guest has it.
struct Node {
  bool is_directory() const { return kind == Kind::directory; }
  bool same_but_for_time(const Node& other) const {
    return kind == other.kind && mode == other.mode && sha256 == other.sha256;
  }
  bool same(const Node& other) const {
    return same_but_for_time(other) && mtime.tv_sec == other.mtime.tv_sec &&
           mtime.tv_nsec == other.mtime.tv_nsec;
  }

  Kind kind = Kind::file;
  std::uint32_t mode = 0;  // a safe_mode()
  timespec mtime{};
  std::uint64_t size = 0;
  std::string sha256;  // of a file's content or a symlink's target
  std::string target;
  std::string staged_digest;  // a git index's: copies are compared by this
  std::string git_config;     // a git config's: the guest's text, against which its next edit is measured
  MAYFLY_STORED("node", kind, mode, mtime, size, sha256, target, staged_digest, git_config)
};

Node symlink_node(std::string target, timespec mtime);

// By relative path, so a folder comes before what is in it.
using Tree = std::map<std::string, Node, std::less<>>;

struct Withheld {
  bool operator==(const Withheld&) const = default;

  Reason reason = Reason::none;
  bool in_part = false;  // it entered, but without its credentials or with only the included files
  MAYFLY_STORED("withheld", reason, in_part)
};

// Files that the host acts on, and that a task therefore may not change. An absolute path is one on the
// host. A relative one counts in every folder.
using ProtectedPaths = std::map<std::string, Reason>;

struct Manifest {
  std::vector<std::pair<std::string, Node>> nodes;
  std::map<std::string, Withheld, std::less<>> withheld;
  std::map<std::string, std::string> checkouts;  // a work tree in the mount → its git folder on the host
  ProtectedPaths protected_paths;                // worked out for each run, so never taken from the cache
  MAYFLY_STORED("manifest", nodes, withheld, checkouts, protected_paths)
};

std::string encode_manifest(const Manifest& manifest);
Result<Manifest> decode_manifest(std::string_view bytes);

}  // namespace mayfly::workspace

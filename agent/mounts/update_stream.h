// The wire format in which the host changes a folder of the guest: for a refresh, or to put an archive there.
//
// It is a series of steps, the last of them `end`. Each is encoded behind its size in 8 bytes, and a `file`
// goes on with its content. A folder's step comes before any that adds to it, and after any that removes
// from it.
#pragma once

#include <cstdint>
#include <ctime>
#include <optional>
#include <string>

namespace mayfly::agent {

inline constexpr std::size_t max_update_step_bytes = 65536;

// Where an update goes.
struct UpdateTarget {
  std::optional<std::uint64_t> mount;  // its index
  bool in_place = false;               // files are rewritten, since one that is mounted by itself must be
  std::string folder;                  // without a mount: its path, which is created if need be
  std::uint32_t mode = 0755;           // for that, if it is
  void fields(auto& visit) { visit(mount, in_place, folder, mode); }
};

// What must be at a step's path, so that no edit is overwritten that the host has not seen.
struct Expectation {
  enum class Is : std::uint8_t {
    anything = 0,
    nothing = 1,
    folder = 2,
    leaf = 3,         // no folder, and with this size and time
    compatible = 4,   // nothing, or else a folder exactly if the step makes one; that folder keeps its mode
    closed_leaf = 5,  // as `leaf`, and no process has it open for writing. Only for live mounts
  };
  Is is = Is::anything;
  std::uint64_t size = 0;
  timespec mtime{};
  void fields(auto& visit) { visit(is, size, mtime); }
};

struct UpdateStep {
  enum class Action : std::uint8_t {
    end = 0,
    folder = 1,
    file = 2,
    symlink = 3,
    remove = 4,  // a folder that is not empty stays
  };
  Action action = Action::end;
  std::string path;  // relative
  std::uint32_t mode = 0;
  timespec mtime{};
  std::uint64_t size = 0;
  std::string target;
  Expectation expected;
  void fields(auto& visit) { visit(action, path, mode, mtime, size, target, expected); }
};

}  // namespace mayfly::agent

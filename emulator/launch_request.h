// What the emulated host is told to do. Both ends are built together, so the encoding needs no version.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "lib/base/result.h"

namespace mayfly::emulator {

// How a path of the real host appears. The Nth mount comes from the 9p device named share_tag(N).
struct Mount {
  enum class Kind : char {
    system = 's',     // cached, under a throw-away overlay
    installed = 'i',  // cached and read-only
    read_only = 'r',
    writable = 'w',
  };

  std::string path;  // has no symlink in it
  Kind kind = Kind::read_only;
  bool is_file = false;  // 9p exports only folders, so its device holds the parent

  bool operator==(const Mount&) const = default;
  void fields(auto& visit) { visit(path, kind, is_file); }
};

inline std::string share_tag(std::size_t index) { return fmt::format("share{}", index); }

// A symlink to make if nothing is at `path` once everything is mounted.
struct Alias {
  std::string path;
  std::string target;
  void fields(auto& visit) { visit(path, target); }
};

struct LaunchRequest {
  struct Settings {
    std::int64_t clock_ns;
    std::uint32_t umask;
    std::uint32_t window;  // see pack_window()
    bool network;
    bool terminal;
    bool one_output;  // stdout and stderr are one file, so their order matters
    void fields(auto& visit) { visit(clock_ns, umask, window, network, terminal, one_output); }
  };

  Settings settings{};
  std::string seed;
  std::vector<Mount> mounts;  // each after those that it lies in
  std::vector<Alias> aliases;
  std::string modules;
  std::string directory;
  std::vector<std::string> command;
  std::vector<std::string> env;
  std::map<std::string, std::string> files;
  void fields(auto& visit) {
    visit(settings, seed, mounts, aliases, modules, directory, command, env, files);
  }
};

}  // namespace mayfly::emulator

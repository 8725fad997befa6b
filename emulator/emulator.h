// Runs a command on an emulated Linux host that has a working /dev/kvm. See docs/emulation.md.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "lib/base/result.h"
#include "lib/base/units.h"

namespace mayfly::emulator {

// QEMU's user-mode network turns this address into the real host's 127.0.0.1.
inline constexpr const char* loopback_alias = "10.0.2.2";

// An existing folder or file, which appears inside at the same path. Shares may nest or repeat.
// The innermost share decides whether a path is writable; of one path given twice, the writable wins.
struct Share {
  std::string path;
  bool writable;
};

// A port of the real host that leads to a server inside. That server must listen on every address.
struct Forward {
  std::string address;  // IPv4
  std::uint16_t outer_port = 0;
  std::uint16_t inner_port = 0;
};

struct Job {
  bool needs_network_card() const { return network || !ports.empty(); }

  std::vector<std::string> command;
  std::vector<std::string> env;  // NAME=VALUE: the whole environment
  std::string directory;         // exists inside even if it is not shared
  std::vector<Share> shares;
  std::map<std::string, std::string> files;  // to write inside before the command starts: path and content
  std::vector<Forward> ports;
  bool network = false;
  bool stdin_open = true;
  bool terminal = false;
  unsigned cpus = 1;
  std::uint64_t memory = 4 * GiB;
};

// Relays this process's standard streams and signals, and returns the command's status as a shell gives it.
Result<int> run(const Job& job);

// Whether QEMU and the boot files are there; if so, a few words on how a machine would start.
Result<std::string> check_installed();

}  // namespace mayfly::emulator

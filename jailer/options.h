// The jailer's command line. Parsing makes no system call.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "lib/base/result.h"

namespace mayfly::jailer {

struct CgroupSetting {
  std::string file;
  std::string value;
};

struct Bind {
  std::string host_path;
  std::string jail_path;  // normal, and relative to the jail's root
};

struct Options {
  std::string id;
  std::string exec_file;
  std::optional<uid_t> uid;  // empty for "auto"
  std::optional<gid_t> gid;
  std::string chroot_base = "/srv/jailer";
  std::string netns;
  std::string userns;
  std::optional<std::string> parent_cgroup;  // normal, and relative to the cgroup v2 mount
  std::vector<CgroupSetting> cgroup_settings;
  std::optional<std::uint64_t> max_file_size;
  std::optional<std::uint64_t> max_open_files;
  std::vector<Bind> binds;
  std::vector<int> kept_fds;
  int lifeline_fd = -1;
  int stop_fd = -1;
  bool daemonize = false;
  bool sealed = false;
  bool show_help = false;
  bool show_version = false;
  std::vector<std::string> program_arguments;
};

// `arguments` excludes the jailer's own name.
Result<Options> parse_options(std::span<const std::string> arguments);

std::string usage();

}  // namespace mayfly::jailer

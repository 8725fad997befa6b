// Images as a sandbox uses them: a read-only disk, and what to run in it.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "lib/base/locations.h"
#include "rootfs/disk.h"

namespace mayfly::rootfs {

// The fields of an OCI image's configuration that a run honours, and two that only builds use.
struct ImageConfig {
  std::vector<std::string> env, entrypoint, cmd;
  std::string working_dir, user;
  std::vector<std::string> shell;
  std::map<std::string, std::string> labels;
};

struct Image {
  std::string name;
  std::string id;  // SHA-256 over the disk and the configuration, in hex
  Disk disk;       // EROFS
  ImageConfig config;
};

// `ref` is a name, where "x", "x:latest" and "docker.io/library/x" are the same, or at least 12 digits of
// an id. "default" is the installed image unless the user has one of that name. "@" and the id of a
// stored disk stands for that disk with no configuration, as a build's steps need it. An unknown image is
// `not_found`.
Result<Image> open_image(const Home& home, const Install& install, const std::string& ref);

// Removes what no named image needs, the steps of failed builds among it. Returns the bytes freed.
std::uint64_t collect_garbage(const Home& home);

}  // namespace mayfly::rootfs

// Images as a sandbox uses them: a read-only disk, and what to run in it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/fd.h"
#include "base/locations.h"

namespace mayfly::rootfs {

// The fields of an OCI image's configuration that a run honours.
struct ImageConfig {
  std::vector<std::string> env, entrypoint, cmd;
  std::string working_dir, user;
};

struct Image {
  std::string name;
  std::string id;  // SHA-256 over the disk and the configuration, in hex
  Fd disk;         // EROFS, open for reading; it stays usable if the image is removed
  ImageConfig config;
};

// `ref` is a name, where "x", "x:latest" and "docker.io/library/x" are the same, or at least 12 digits of
// an id. "default" is the installed image unless the user has one of that name.
Result<Image> open_image(const Home& home, const Install& install, const std::string& ref);

// Removes content that has no name, and what crashed imports left. Returns the bytes freed.
std::uint64_t collect_garbage(const Home& home);

}  // namespace mayfly::rootfs

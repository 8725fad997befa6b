// Finds the linux/amd64 images in an OCI layout or a `docker save` archive.
#pragma once

#include <string>
#include <vector>

#include "rootfs/image.h"
#include "rootfs/import/bundle.h"

namespace mayfly::rootfs {

inline constexpr std::size_t max_layers = 256;

// Digests are SHA-256, in hex.
struct Layer {
  std::string path;     // in the bundle
  std::string digest;   // of that file; empty in older `docker save` archives
  std::string diff_id;  // of the tar, once decompressed
};

struct Manifest {
  // As the bundle gives them, unchecked. One that starts with ':' is only a tag.
  std::vector<std::string> names;
  ImageConfig config;
  std::vector<Layer> layers;
};

// False for a plain root tar.
bool holds_images(const Bundle& bundle);

// At least one. Every document on the way is checked against its digest.
Result<std::vector<Manifest>> read_manifests(const Bundle& bundle);

Result<> check_digest(std::string_view what, std::string_view expected, std::string_view actual);

}  // namespace mayfly::rootfs

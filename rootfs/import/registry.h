// `mayfly image pull` and `push`. skopeo talks to the registry, and takes or leaves an OCI layout.
#pragma once

#include "rootfs/import/import.h"

namespace mayfly::rootfs {

// `insecure` allows plain HTTP and unverified certificates, as a registry on loopback always does.
Result<Names> pull_image(const ImageStore& store, std::string ref, ImageOptions options, bool insecure);

Result<> push_image(const ImageStore& store, const Image& image, std::string ref, const ImageOptions& options,
                    bool insecure);

bool is_loopback_registry(std::string_view ref);

}  // namespace mayfly::rootfs

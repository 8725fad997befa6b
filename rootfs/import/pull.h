// `mayfly image pull`: skopeo fetches an OCI layout, which is then imported like any other.
#pragma once

#include "rootfs/import/import.h"

namespace mayfly::rootfs {

// `insecure` allows plain HTTP and unverified certificates, as a registry on loopback always does.
Result<Names> pull_image(const ImageStore& store, std::string ref, ImageOptions options, bool insecure);

bool is_loopback_registry(std::string_view ref);

}  // namespace mayfly::rootfs

// Decides which of a bundle's images to store, and under what names.
#pragma once

#include "rootfs/import/manifest.h"

namespace mayfly::rootfs {

// A name for an image that has none but its file's: "./base.tar.gz" gives "base". Empty for "-".
std::string name_from_source(const std::string& source);

// The manifests to import, each with one or more canonical names. `chosen` is the user's --name, if any.
Result<std::vector<Manifest>> assign_names(std::vector<Manifest> manifests, const std::string& chosen,
                                           const std::string& fallback);

}  // namespace mayfly::rootfs

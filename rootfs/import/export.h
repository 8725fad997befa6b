// `mayfly image export`: an image as an OCI layout, with a layer for each disk of its lineage.
#pragma once

#include "rootfs/import/new_image.h"

namespace mayfly::rootfs {

// Returns the paths of its files within the folder.
Result<Names> write_layout(const DiskStore& store, const Image& image, const std::string& folder);

// The same as a tar. `output` is a path, or "-" for stdout.
Result<> export_image(const DiskStore& store, const Image& image, const std::string& output);

}  // namespace mayfly::rootfs

// `mayfly image import`. It returns the names that it stored.
#pragma once

#include <string>
#include <vector>

#include "rootfs/import/new_image.h"

namespace mayfly::rootfs {

// `source` is a file, a folder, or "-" for stdin.
Result<Names> import_image(const ImageStore& store, const std::string& source, const ImageOptions& options);

// An OCI layout that is open already, to be stored as options.name.
Result<Names> import_layout(const ImageStore& store, const Draft& draft, Fd layout,
                            const ImageOptions& options);

// Makes the default image's folder from an uncompressed root tar. It is in format 1, which needs no store.
Result<> make_default_image(const std::string& tar, const std::string& folder);

}  // namespace mayfly::rootfs

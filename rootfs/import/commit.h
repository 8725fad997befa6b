// The host's end of `mayfly image build`: a base image and a guest's root stream make a new image.
#pragma once

#include "rootfs/import/new_image.h"
#include "rootfs/import/stream.h"

namespace mayfly::rootfs {

// options.max_bytes bounds the data that the stream adds. Reads no further than the stream's own end.
Result<> commit_image(const ImageStore& store, const Image& base, Stream changes,
                      const ImageOptions& options);

}  // namespace mayfly::rootfs

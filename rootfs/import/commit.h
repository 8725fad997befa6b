// The host's end of `mayfly image build`: a base image and a guest's root stream make a new image.
#pragma once

#include "rootfs/import/new_image.h"
#include "rootfs/import/stream.h"

namespace mayfly::rootfs {

// Writes the new disk. `max_bytes` bounds the data that the stream adds. Reads no further than the stream's
// own end.
Result<> merge_root_stream(int base_disk, const Stream& changes, int new_disk, std::uint64_t max_bytes);

// Does that in a confined process, and stores the image if `may_store` then agrees.
Result<> commit_image(const ImageStore& store, const Image& base, Stream changes, const ImageOptions& options,
                      const std::function<Result<>()>& may_store);

}  // namespace mayfly::rootfs

// The host's end of `mayfly image build`: a base image and a guest's root stream make a new image.
#pragma once

#include "rootfs/import/new_image.h"
#include "rootfs/stream.h"

namespace mayfly::rootfs {

// The writer builds on `base`. `max_bytes` bounds the data that the stream adds. Reads no further than the
// stream's own end.
Result<> merge_root_stream(const Disk& base, const Stream& changes, ErofsWriter& writer,
                           std::uint64_t max_bytes);

// Does that in a confined process.
Result<Disk> commit_layer(const DiskStore& store, const Draft& draft, const Disk& base, Stream changes,
                          const ImageOptions& options);

// The same for an image, which is stored if `may_store` then agrees.
Result<> commit_image(const ImageStore& store, const Image& base, Stream changes, const ImageOptions& options,
                      const std::function<Result<>()>& may_store);

}  // namespace mayfly::rootfs

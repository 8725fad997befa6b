// The host's end of `mayfly image build`: a base image and a guest's root stream make a new image.
#pragma once

#include "rootfs/import/new_image.h"
#include "rootfs/stream.h"

namespace mayfly::rootfs {

// The writer builds on `base`. `max_bytes` bounds the data that the stream adds. Reads no further than the
// stream's own end.
Result<> merge_root_stream(const Disk& base, const Stream& changes, ErofsWriter& writer,
                           std::uint64_t max_bytes);

// Merges the stream in a confined process, and stores the new disk.
Result<Disk> commit_layer(const DiskStore& store, const Draft& draft, const Disk& base, Stream changes,
                          const ImageOptions& options);

// Commits a layer on the image's disk, and stores the result as options.name with the image's configuration.
Result<> commit_image(const ImageStore& store, const Image& base, Stream changes,
                      const ImageOptions& options);

}  // namespace mayfly::rootfs

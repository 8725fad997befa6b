// The overlay layer between the image and the task's own writes. It holds what belongs to this one
// sandbox (mount points, its name, its resolver), so that none of it ends up in a built image.
#pragma once

#include <string>

#include "agent/protocol.h"

namespace mayfly::agent {

inline const std::string local_folder = "/local";

// Returns the layer's /etc.
Result<Fd> build_local_layer(const Claim& claim);

// Writes the files there that name the sandbox. They are rewritten in place, so a mounted overlay shows the
// new text, even if the disk is full. A file that a task has changed stays as the task left it.
Result<> write_identity(int etc, const std::string& host_name);

// Whether the image has a bundle of root certificates.
bool image_has_roots();

// A file of the image, with symlinks resolved inside the image; empty if it has none.
std::string read_from_image(const std::string& path);

}  // namespace mayfly::agent

// `mayfly image build -f`: follows a Dockerfile's instructions, stage by stage.
#pragma once

#include "rootfs/dockerfile/request.h"
#include "rootfs/import/new_image.h"

namespace mayfly::rootfs::dockerfile {

Result<Names> build_image(const Home& home, const Install& install, const Request& request);

}  // namespace mayfly::rootfs::dockerfile

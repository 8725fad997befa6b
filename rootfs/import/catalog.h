// `mayfly image ls` and `rm`. They are kept out of main.cpp, which is compiled without optimisation.
#pragma once

#include "rootfs/image_store.h"

namespace mayfly::rootfs {

// A table, or a JSON array. An image that cannot be opened is reported on stderr and left out.
std::string list_images(const Home& home, const Install& install, bool json);

// Takes names and ids. If one is unknown, nothing is removed. Returns the names that are gone.
Result<std::vector<std::string>> remove_images(const ImageStore& store, const std::vector<std::string>& refs);

}  // namespace mayfly::rootfs

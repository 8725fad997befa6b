// Where in an overlay's lower layer an entry has its content, as the marks in the upper layer tell it
// (Documentation/filesystems/overlayfs.rst). A renamed file is thus sent by its old name alone.
//
// The host logs every read of the lower layer's data as the task's. So nothing here reads a file there that
// the task has not made the kernel read already.
#pragma once

#include <sys/stat.h>

#include <optional>
#include <string>

namespace mayfly::agent {

// A path from the lower layer's root. A folder's ends with a slash, and the root's is empty.
using Origin = std::optional<std::string>;

// `upper` is the folder itself in the upper layer, or -1. `above` is the origin of the folder that holds it.
Origin folder_origin(int upper, const Origin& above, const std::string& name);

// Whether the overlay fills this upper folder from the lower folder of the same path, and always has.
bool merges_in_place(int upper);

// `upper_folder` holds the file in the upper layer, or is -1.
Origin file_origin(int upper_folder, const Origin& above, const std::string& name);

// Whether a file that was opened for writing, and so copied up, has the time and the bytes that it had.
bool is_plain_copy(int upper, const struct stat& now, int lower, const struct stat& before,
                   const std::string& name);

// Whether an open file of the overlay still has the content of its origin.
bool has_lower_content(int file, int lower_root, const std::string& origin);

}  // namespace mayfly::agent

// Sends what a task made of its root, for `mayfly image build`. The format is in rootfs/root_records.h.
#pragma once

#include "lib/base/result.h"

namespace mayfly::agent {

// `root_dir` is the merged overlay with no submounts, over an EROFS image; `upper_dir` is its upper folder
// (redirect_dir and index on, metacopy off). Nothing may change either meanwhile. What only a layer
// between the two holds stays out of the new image. The stream marks its own end.
// `certificates` were added to the guest's bundles, and are taken out of every text file that has got them.
Result<> stream_root(int root_dir, int upper_dir, int socket, const std::string& certificates);

}  // namespace mayfly::agent

// Picks the paths of files out of an update (agent/mounts/update_stream.h) as it passes to the guest.
#pragma once

#include <string>
#include <vector>

#include "lib/base/result.h"

namespace mayfly {

class UpdateFiles {
 public:
  // Returns the files whose steps end in these bytes. Fails if they are no update.
  Result<std::vector<std::string>> feed(std::string_view bytes);

 private:
  std::string step_;  // the part that has come, with its size
  std::uint64_t content_left_ = 0;
};

}  // namespace mayfly

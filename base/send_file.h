// Copying within the kernel.
#pragma once

#include <sys/sendfile.h>
#include <unistd.h>

#include "base/result.h"

namespace mayfly {

// Writes all of `from`, whatever its position, to `to`.
inline Result<> send_whole_file(int from, int to, std::string_view name = "") {
  constexpr std::size_t most_at_once = 1 << 30;
  for (off_t at = 0;;) {
    const ssize_t count = TEMP_FAILURE_RETRY(::sendfile(to, from, &at, most_at_once));
    if (TRY(check(count, "cannot write{}{}", name.empty() ? "" : " ", name)) == 0) return {};
  }
}

}  // namespace mayfly

#include "lib/base/random.h"

#include <sys/random.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "lib/base/text.h"

namespace mayfly {

std::string random_bytes(std::size_t count) {
  std::string bytes(count, '\0');
  for (std::size_t filled = 0; filled < count;) {
    const ssize_t got = TEMP_FAILURE_RETRY(::getrandom(bytes.data() + filled, count - filled, 0));
    if (got < 0) std::abort();
    filled += got;
  }
  return bytes;
}

std::string random_hex(std::size_t bytes) { return to_hex(random_bytes(bytes)); }

}  // namespace mayfly

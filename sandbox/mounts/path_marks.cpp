#include "sandbox/mounts/path_marks.h"

#include <sys/stat.h>

#include <climits>

#include "lib/base/error_kind.h"
#include "lib/base/files.h"
#include "lib/base/text.h"

namespace mayfly {

// Machines made from one image have the same numbers of devices and inodes, but never the same boot id.
Result<std::string> mark_path(std::string path) {
  struct stat status {};
  while (::stat(path.c_str(), &status) != 0 && path != "/") path = parent_path(path);
  const std::string boot = TRY(read_file("/proc/sys/kernel/random/boot_id"));
  return fmt::format("{}:{}:{}:{}", trim(boot), status.st_dev, status.st_ino, path);
}

Result<> check_path_mark(std::string_view mark) {
  const std::size_t start = mark.find('/');
  if (start == std::string_view::npos || mark.size() > 2 * PATH_MAX)
    return fail(ErrorKind::invalid, "expected BOOT_ID:DEVICE:INODE:PATH");
  const std::string path(mark.substr(start));
  if (TRY(mark_path(path)) == mark) return {};
  return with_hint(fail(ErrorKind::invalid,
                        "the pool does not see your {}: it runs on another machine or in a container", path),
                   "use `mayfly serve` there and --pool https://…, which sends your files");
}

}  // namespace mayfly

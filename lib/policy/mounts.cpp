#include "lib/policy/mounts.h"

namespace mayfly {

Result<MountSpec> parse_mount(std::string_view text) {
  std::string_view rest = text;
  MountSpec mount{.writable = rest.ends_with(":rw")};
  if (mount.writable || rest.ends_with(":ro")) rest.remove_suffix(3);
  const auto colon = rest.rfind(':');
  if (colon == 0 || colon == std::string_view::npos || !rest.substr(colon + 1).starts_with('/')) {
    return with_hint(fail("cannot read the mount '{}'", text),
                     "write HOST:GUEST, HOST:GUEST:ro or HOST:GUEST:rw, where GUEST is an absolute path");
  }
  mount.host = rest.substr(0, colon);
  mount.guest = rest.substr(colon + 1);
  return mount;
}

std::string MountSpec::text() const { return fmt::format("{}:{}:{}", host, guest, writable ? "rw" : "ro"); }

}  // namespace mayfly

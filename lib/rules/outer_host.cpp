#include "lib/rules/outer_host.h"

#include <ifaddrs.h>
#include <sys/socket.h>

#include "lib/base/files.h"
#include "lib/base/owned.h"
#include "lib/base/wire.h"
#include "lib/rules/address.h"

namespace mayfly {

Result<std::string> describe_as_outer_host(const std::string& loopback_alias) {
  ifaddrs* first = nullptr;
  TRY(check(::getifaddrs(&first), "cannot list this machine's addresses"));
  const Owned<ifaddrs, freeifaddrs> owner(first);
  OuterHost outer{{"127.0.0.1"}, loopback_alias};
  for (const ifaddrs* next = first; next != nullptr; next = next->ifa_next) {
    // The emulated host has no IPv6.
    if (next->ifa_addr != nullptr && next->ifa_addr->sa_family == AF_INET)
      outer.addresses.push_back(rules::Address::from_socket(next->ifa_addr).text());
  }
  return wire::encode(outer);
}

Result<OuterHost> read_outer_host() {
  const auto bytes = read_file(outer_host_file);
  if (!bytes && bytes.error().errnum == ENOENT) return OuterHost{};
  const auto outer = bytes.and_then(wire::decode<OuterHost>);
  if (!outer) return in_context(outer_host_file, outer.error());
  return outer;
}

}  // namespace mayfly

// The kernel's routing tables, over rtnetlink.
#pragma once

#include "lib/base/fd.h"
#include "proxy/rules.h"

namespace mayfly::proxy {

// Speaks to the network namespace that it was opened in.
class Routes {
 public:
  static Result<Routes> open();

  // Adds to the table that is consulted first. `type` is RTN_LOCAL or RTN_UNICAST.
  Result<> add(const Range& range, unsigned char type, int interface);

  // Whether packets to this address stay on this machine.
  Result<bool> is_own(const Address& address);

 private:
  Fd socket_;
};

}  // namespace mayfly::proxy

#include "sandbox/egress/egress.h"

namespace mayfly {

Result<std::unique_ptr<Egress>> Egress::start(const EgressSpec&, const Install&, BoundaryLog&) {
  return fail("this build has no mayfly-proxy, so --allow-host cannot work");
}

Egress::Summary Egress::finish() { return {}; }

}  // namespace mayfly

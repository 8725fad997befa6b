// The root certificates that the host trusts, for a guest whose image has none.
#pragma once

#include <string>

namespace mayfly {

// In PEM, from SSL_CERT_FILE or else the system's bundle. Empty if there is neither.
std::string host_roots();

}  // namespace mayfly

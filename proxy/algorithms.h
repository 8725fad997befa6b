// Which of OpenSSL's algorithms the proxy has.
#pragma once

#include "base/result.h"

namespace mayfly::proxy {

// Call it before any other use of OpenSSL, which only one thread may make.
Result<> start_openssl();

}  // namespace mayfly::proxy

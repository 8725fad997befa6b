// The HTTP API's routes. docs/vmm-api.yaml specifies them.
#pragma once

#include "lib/http/server.h"
#include "vmm/instance.h"

namespace mayfly::vmm {

Result<std::unique_ptr<HttpServer>> serve_api(EventLoop& loop, Fd listener, Instance& instance);

}  // namespace mayfly::vmm

// Makes a template: boots a guest, warms its caches, saves it, and notes which pages a clone needs.
#pragma once

#include "sandbox/templates.h"

namespace mayfly {

// The VMM that could write the folder's files is gone when this returns.
Result<> build_template(const StartRequest& request, const std::string& folder);

}  // namespace mayfly

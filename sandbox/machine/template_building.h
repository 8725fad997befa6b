// Makes a template: boots a guest, warms its caches, saves it, and notes which pages a clone needs.
#pragma once

#include "agent/protocol.h"
#include "sandbox/machine/templates.h"

namespace mayfly {

// Does nothing, with what most of an image's programs need: the loader, the C library, the locale and PATH.
inline constexpr const char* rehearsal_script = "exec env sh -c :";

// How a prewarming script runs: in the image's shell, with the image's variables alone.
agent::Exec script_request(const rootfs::Image& image, const std::string& script);

// The VMM that could write the folder's files is gone when this returns.
Result<> build_template(const StartRequest& request, const std::string& folder);

}  // namespace mayfly

// The plain HTTP routes of one sandbox. Each answers, or returns the error to answer with.
#pragma once

#include "gateway/e2b/guest.h"

namespace mayfly::gateway::e2b {

// /files, in transfers.cpp.
Result<> download(const Guest& guest, const std::string& path);
Result<> upload(const Guest& guest, const std::string& path);

// All of the interpreter's port, in interpreter.cpp.
Result<> serve_interpreter(const Guest& guest);

}  // namespace mayfly::gateway::e2b

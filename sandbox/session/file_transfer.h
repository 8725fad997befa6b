// Moving one file into or out of a sandbox. Each logs the file with its hash.
#pragma once

#include "sandbox/sandbox.h"

namespace mayfly {

Result<> read_guest_file(Sandbox& sandbox, const std::string& path, const TakeBytes& take);
Result<> write_guest_file(Sandbox& sandbox, const agent::PutFile& file, const NextBytes& next);

}  // namespace mayfly

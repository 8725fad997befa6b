// This folder is mayfly-writeback: all the code that reads what a guest sends about its files. It runs only
// confined, so no other folder may include it. It shares the types of workspace/, which is its owner's side.
#pragma once

#include "workspace/manifest.h"

namespace mayfly::writeback {

using namespace workspace;

}  // namespace mayfly::writeback

// Puts changes in a folder of their own: for review, or because they could not be applied.
#pragma once

#include "sandbox/workspace/changes.h"

namespace mayfly::workspace {

// Takes the changes that are held for this reason, or for none. Each goes under its guest path in
// `folder`, and deletions are listed in deleted.txt there. May be repeated with later changes.
Result<> set_aside(const std::string& folder, const Mount& mount, const Staging& staging,
                   const Changes& changes, Reason held);

}  // namespace mayfly::workspace

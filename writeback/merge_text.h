// Combines what the host and the task have done to one file, with git's own merge.
#pragma once

#include "writeback/bases.h"
#include "writeback/git/scratch.h"

namespace mayfly::writeback {

// Empty if the edits collide, or a version is not text, or is too large.
std::optional<std::string> merge_text(ScratchRepository& scratch, std::string_view base,
                                      std::string_view hosts, std::string_view guests);

// Each bit is that of the side that has changed it.
inline std::uint32_t merge_modes(std::uint32_t base, std::uint32_t hosts, std::uint32_t guests) {
  return base ^ ((base ^ hosts) | (base ^ guests));
}

// Turns each conflict between two edits of a file into a change that has both, where that can be done.
void merge_files(const PackedMount& packed, const Bases& bases, Staging& staging, Changes& changes);

}  // namespace mayfly::writeback

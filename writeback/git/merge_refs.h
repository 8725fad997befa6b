// Decides what becomes of a ref that the task has moved. It goes by the ref's value, wherever each side keeps
// that, so `git gc` on either side changes nothing.
#pragma once

#include "writeback/git/scratch.h"

namespace mayfly::writeback {

// Each is an object's id, or "ref: NAME", or empty if that side has no such ref.
struct RefVersions {
  std::string base, host, guest;
};

struct RefVerdict {
  // In this order, a checkout goes by the last that holds for its HEAD or for a branch that HEAD names.
  enum class Is : std::uint8_t {
    untouched,  // by the task
    taken,      // the host gets the task's value, or has it
    overtaken,  // the host's value has the task's work in it, and stays
    diverged,   // each side keeps its own
  };
  Is is = Is::untouched;
  std::string shared;  // if both sides have moved it: the commit whose changes both have now
};

// `has_come_back` says that the host has the task's value under another name already.
Result<RefVerdict> judge_ref(ScratchRepository& scratch, const RefVersions& ref, bool has_come_back);

// The name under which the host gets a ref that has diverged.
std::string name_for_diverged(std::string_view sandbox, std::string_view name);

}  // namespace mayfly::writeback

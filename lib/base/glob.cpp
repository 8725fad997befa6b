#include "lib/base/glob.h"

#include <fnmatch.h>

#include <algorithm>

namespace mayfly {

bool glob_fits(const std::string& glob, std::string_view name) {
  return ::fnmatch(glob.c_str(), std::string(name).c_str(), 0) == 0;
}

bool glob_fits_or_equals(const std::string& glob, std::string_view name) {
  return glob == name || glob_fits(glob, name);
}

GlobWalk::GlobWalk(std::span<const std::string> pattern, Fits fits)
    : pattern_(pattern), fits_(fits), reached_(pattern.size() + 1) {
  reached_[0] = true;
  pass_empty_stars();
}

void GlobWalk::pass_empty_stars() {
  for (std::size_t at = 0; at < pattern_.size(); ++at) {
    if (reached_[at] && pattern_[at] == "**") reached_[at + 1] = true;
  }
}

void GlobWalk::step(std::string_view name) {
  for (std::size_t count = pattern_.size(); count > 0; --count) {
    const std::string& glob = pattern_[count - 1];
    if (glob != "**") reached_[count] = reached_[count - 1] && fits_(glob, name);
  }
  reached_[0] = false;
  pass_empty_stars();
}

bool GlobWalk::may_go_on() const {
  return std::find(reached_.begin(), reached_.end() - 1, true) != reached_.end() - 1;
}

}  // namespace mayfly

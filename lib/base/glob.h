// Matching names and paths against globs.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace mayfly {

// As a shell matches one name, with *, ? and [...].
bool glob_fits(const std::string& glob, std::string_view name);
// The same, but a name also matches its own text, whatever characters it has.
bool glob_fits_or_equals(const std::string& glob, std::string_view name);

// Follows a path through a pattern, one name at a time. The pattern has a glob for each name, and `**` stands
// for any number of names.
class GlobWalk {
 public:
  using Fits = bool (*)(const std::string& glob, std::string_view name);
  GlobWalk(std::span<const std::string> pattern, Fits fits);

  void step(std::string_view name);

  // Whether the names so far match the whole pattern.
  bool is_match() const { return reached_.back(); }
  // Whether they match a shorter start of it, so that a path beneath them could match.
  bool may_go_on() const;

 private:
  void pass_empty_stars();

  std::span<const std::string> pattern_;
  Fits fits_;
  std::vector<bool>
      reached_;  // for each count of the pattern's first globs, whether they match the names so far
};

}  // namespace mayfly

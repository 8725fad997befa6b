// What the host asks a guest to leave out of a mount's changes, and not even to walk: what --exclude names,
// and what the host's git ignores. This only saves work. The host judges whatever arrives.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "lib/base/result.h"

namespace mayfly::agent {

// Their list has to fit in one request, beside that of the known files.
inline constexpr std::size_t max_left_out_paths = 100'000;

// The globs of --exclude, or those of --include, as they apply to one mount.
class PathPatterns {
 public:
  // One that is anchored matches from the mount's root, and any other matches a name at any depth.
  void add(std::string_view glob, bool anchored);
  bool empty() const { return patterns_.empty(); }

  // With `in_git`, only a pattern that has `.git/` in it counts.
  bool match(std::string_view path, bool in_git = false) const;
  // Whether an anchored pattern could match a path in this folder.
  bool lead_into(std::string_view folder) const;

  void fields(auto& visit) { visit(patterns_); }

 private:
  struct Pattern {
    std::vector<std::string> parts;
    bool anchored = false;
    bool names_git = false;
    void fields(auto& visit) { visit(parts, anchored, names_git); }
  };

  std::vector<Pattern> patterns_;
};

struct LeftOut {
  // No bytes stand for a list that leaves nothing out.
  static Result<LeftOut> decode(std::string_view encoded);
  std::string encode() const;

  // A folder's path ends with a slash here.
  void add_ignored(std::string_view path);

  // Whether the entry, or a folder above it, is left out. The path is relative to the mount.
  bool covers(std::string_view path, bool is_folder = true) const;

  PathPatterns exclude;
  PathPatterns include;
  bool is_git_folder = false;       // the mount itself is one
  std::set<std::uint64_t> ignored;  // hashes of paths

  void fields(auto& visit) { visit(exclude, include, is_git_folder, ignored); }
};

}  // namespace mayfly::agent

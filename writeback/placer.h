// Makes a changed file or symlink appear, whole and with its mode and time, under a new name.
#pragma once

#include "writeback/staging.h"

namespace mayfly::writeback {

// `name` is one component, and must not be a symlink unless only the time is set.
Result<> set_time(int folder, const std::string& name, timespec mtime);

// Links to the staged content where it can. On another filesystem it copies once, and links to that copy.
class Placer {
 public:
  // A file that is linked shares its mode with every other place where the same content goes.
  enum class Way { link, copy };

  // `staging` is the staging folder. Paths are relative to `root`.
  Placer(int staging, int root, Way way = Way::link) : staging_(staging), root_(root), way_(way) {}

  Result<> place(const Change& change, const std::string& path);

 private:
  Result<> place_content(const Change& change, const std::string& path, int folder, const std::string& name);

  int staging_;
  int root_;
  Way way_;
  std::map<std::string, std::string> copies_;
};

}  // namespace mayfly::writeback

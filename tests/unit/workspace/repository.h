// A mount that is a repository with one commit.
#pragma once

#include "tests/unit/workspace/fixture.h"

namespace mayfly {

// The path and reason of each record of something withheld on the way out; sorted.
inline Lines withheld_out(const Fixture& f) {
  Lines lines;
  for (const auto& line : f.logged("file_withheld", {"reason", "direction"})) {
    if (line.ends_with(" out")) lines.push_back(line.substr(0, line.size() - 4));
  }
  return lines;
}

struct Repository : Fixture {
  explicit Repository(const std::string& options = "") {
    ::setenv("XDG_CONFIG_HOME", (folder / "xdg").c_str(), 1);
    host("git init -q --template= " + options +
         "; mkdir .git/hooks .ssh; echo old | tee a b .env .ssh/key; git add .; git commit -qm first");
  }

  // The guest's config names files by their guest paths, so the stand-in must really be there.
  void mount_at_stand_in() { spec.mounts[0].guest = folder / "guest/merged-0"; }
};

}  // namespace mayfly

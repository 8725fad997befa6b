// An emulated host reaches the sources through QEMU's 9p server, which hides their ACLs. A file that it
// replaces therefore loses its ACL, so the process that started it puts that back.
#pragma once

#include <thread>

#include "workspace/mounts.h"

namespace mayfly::workspace {

// It looks several times a second while it lives, and once more at its end.
class AclKeeper {
 public:
  static Result<std::shared_ptr<AclKeeper>> start(const std::vector<Mount>& mounts, const WorkspaceSpec& spec,
                                                  const Home& home);
  ~AclKeeper();

 private:
  struct File {
    std::size_t root;
    std::string path;
    std::uint64_t inode;
    std::string acl;
  };

  void restore();

  std::vector<Fd> roots_;
  std::vector<File> files_;
  std::jthread thread_;
};

}  // namespace mayfly::workspace

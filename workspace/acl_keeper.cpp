#include "workspace/acl_keeper.h"

#include <linux/limits.h>
#include <sys/xattr.h>

#include <csignal>

#include "workspace/content.h"
#include "workspace/git/ignore_rules.h"
#include "workspace/pack/pack_cache.h"
#include "workspace/pack/scan.h"
#include "workspace/paths.h"

namespace mayfly::workspace {

Result<std::shared_ptr<AclKeeper>> AclKeeper::start(const std::vector<Mount>& mounts,
                                                    const WorkspaceSpec& spec, const Home& home) {
  using namespace std::chrono_literals;
  auto self = std::make_shared<AclKeeper>();
  std::string acl(XATTR_SIZE_MAX, '\0');
  for (const Mount& mount : mounts) {
    if (!mount.writable) continue;
    const int root = self->roots_.emplace_back(TRY(open_file(mount.root(), O_RDONLY | O_DIRECTORY))).get();
    const Scan scan = TRY(scan_mount(mount, root, Filter(mount, spec.exclude, spec.include), ScanFor::one_use,
                                     TRY(rules_for_packing(mount, root, spec, home)).get()));
    for (const ScanEntry& entry : scan.entries) {
      const std::string path = join_path(mount.root(), entry.path);
      const ssize_t size =
          S_ISREG(entry.mode) ? ::lgetxattr(path.c_str(), acl_attribute, acl.data(), acl.size()) : 0;
      if (size > 0)
        self->files_.push_back({self->roots_.size() - 1, entry.path, entry.stamp.inode, acl.substr(0, size)});
    }
  }
  if (self->files_.empty()) return self;
  self->thread_ = std::jthread([keeper = self.get()](const std::stop_token& stop) {
    // The signals are for the thread that passes them to the emulated host.
    sigset_t all;
    sigfillset(&all);
    ::pthread_sigmask(SIG_BLOCK, &all, nullptr);
    while (!stop.stop_requested()) {
      const auto began = Clock::now();
      keeper->restore();
      std::this_thread::sleep_for(50ms + 10 * since(began));
    }
  });
  return self;
}

AclKeeper::~AclKeeper() {
  thread_ = {};
  restore();
}

void AclKeeper::restore() {
  for (File& file : files_) {
    const int root = roots_[file.root].get();
    const auto now = status_beneath(root, file.path);
    if (!now || !S_ISREG(now->st_mode) || std::exchange(file.inode, now->st_ino) == now->st_ino) continue;
    const auto opened = open_beneath(root, file.path, O_RDONLY | O_NONBLOCK);
    if (opened && ::fsetxattr(opened->get(), acl_attribute, file.acl.data(), file.acl.size(), 0) == 0)
      ::fchmod(opened->get(), now->st_mode & 0777);
  }
}

}  // namespace mayfly::workspace

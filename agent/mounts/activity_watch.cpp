#include "agent/mounts/activity_watch.h"

#include <sched.h>
#include <unistd.h>

namespace mayfly::agent {
namespace {

// inotify takes only paths, and no path leads to the layers once the root has changed.
Result<> enter(int layer) {
  TRY(check(::unshare(CLONE_FS), "cannot have a working folder of its own"));
  TRY(check(::fchdir(layer), "cannot enter a mount"));
  return {};
}

}  // namespace

Result<Activity> ActivityWatch::count(const std::vector<int>& layers) {
  const std::lock_guard lock(mutex_);
  for (std::size_t slot = 0; slot < layers.size(); ++slot) {
    if (layers[slot] < 0) continue;
    TRY(enter(layers[slot]));
    look_at(mounts_[slot]);
  }
  return activity_;
}

Result<> ActivityWatch::leave_out(std::size_t slot, int layer, const LeftOut& left_out) {
  const std::lock_guard lock(mutex_);
  Mount& mount = mounts_[slot];
  if (mount.left_out.encode() == left_out.encode()) return {};
  mount.left_out = left_out;
  if (!mount.watch) return {};
  // The new watch starts before the old one is read for the last time, so that no change falls between them.
  TRY(enter(layer));
  auto watch = start(mount);
  look_at(mount);
  mount.watch.reset();
  if (watch) mount.watch = *std::move(watch);
  return {};
}

Result<TreeWatch> ActivityWatch::start(const Mount& mount) {
  return TreeWatch::start(".",
                          [&mount](const std::string& folder) { return !mount.left_out.covers(folder); });
}

void ActivityWatch::look_at(Mount& mount) {
  const auto events = mount.watch ? mount.watch->take() : fail("it is not watched");
  bool is_blind = !events;
  for (const auto& [mask, path] : events.value_or(std::vector<TreeWatch::Event>())) {
    is_blind |= (mask & IN_Q_OVERFLOW) != 0;
    if (is_blind || mount.left_out.covers(path, (mask & IN_ISDIR) != 0)) continue;
    ++activity_.anywhere;
    if (("/" + path).find("/.git/") != std::string::npos) ++activity_.in_git;
  }
  if (!is_blind) return;
  ++activity_.anywhere;
  mount.watch.reset();
  if (auto watch = start(mount)) mount.watch = *std::move(watch);
}

}  // namespace mayfly::agent

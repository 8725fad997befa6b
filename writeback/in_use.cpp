#include "writeback/in_use.h"

#include "lib/base/writers.h"
#include "writeback/git/guard.h"

namespace mayfly::writeback {
namespace {

bool has_lock_beneath(int root, const std::string& folder) {
  return std::ranges::any_of(
      list_beneath(root, folder).value_or(std::vector<std::string>()), [&](const std::string& name) {
        return name.ends_with(".lock") || has_lock_beneath(root, join_path(folder, name));
      });
}

bool host_has_lock(int root, std::string_view git_dir) {
  return std::ranges::any_of(list_beneath(root, git_dir).value_or(std::vector<std::string>()),
                             is_state_lock) ||
         has_lock_beneath(root, join_path(git_dir, "refs"));
}

// NFS refuses leases for reasons of its own.
bool is_open_for_writing(int root, std::string_view path) {
  const auto file = open_beneath(root, path, O_RDONLY | O_NONBLOCK);
  return file && mayfly::is_open_for_writing(file->get()) && !is_on_network_filesystem(file->get());
}

}  // namespace

bool is_state_lock(std::string_view inside) {
  return among(name_of(inside), "index.lock HEAD.lock packed-refs.lock config.lock shallow.lock") ||
         (inside.ends_with(".lock") && fmt::format("/{}", inside).find("/refs/") != std::string::npos);
}

bool defer_busy_repositories(const Merging& merging, const PackedMount& packed, const Baseline& baseline,
                             const Received& received, Changes& changes) {
  if (!merging.may_defer) return false;
  const int root = packed.root.get();
  GitGuard git(packed.mount, root, baseline, received);
  std::set<std::string> busy;
  std::set<std::string_view> examined;
  for (const auto& [path, change] : changes) {
    const auto place = git.locate(path);
    if (!place) continue;
    bool is_busy = merging.defers_git || (change.after && is_state_lock(place->inside));
    for (const auto git_dir : {place->common, place->git_dir})
      is_busy = is_busy || (examined.insert(git_dir).second && host_has_lock(root, git_dir));
    if (is_busy) busy.emplace(place->outermost);
  }
  return !busy.empty() && std::erase_if(changes, [&](const auto& entry) {
                            const auto place = git.locate(entry.first);
                            return busy.contains(place ? std::string(place->outermost) : entry.first);
                          }) > 0;
}

Changes take_open_files(int root, Changes& changes) {
  Changes open;
  for (auto next = changes.begin(); next != changes.end();) {
    const auto entry = next++;
    const auto& [path, change] = *entry;
    const bool is_at_stake = change.goes_ahead() || change.held == Reason::conflict;
    if (is_at_stake && !change.git_dir && host_has_file(change) && is_open_for_writing(root, path))
      open.insert(changes.extract(entry));
  }
  return open;
}

}  // namespace mayfly::writeback

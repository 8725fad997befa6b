#include "agent/mounts/moves.h"

#include <algorithm>
#include <optional>
#include <set>

#include "agent/mounts/change_stream.h"
#include "agent/mounts/origins.h"
#include "lib/base/files.h"

namespace mayfly::agent {
namespace {

using Identity = MoveTracker::Identity;

struct Sighting {
  Identity identity;
  mode_t type = 0;
};

std::optional<Sighting> identify(int folder, const std::string& name) {
  struct statx status {};
  if (::statx(folder, name.c_str(), AT_SYMLINK_NOFOLLOW, STATX_TYPE | STATX_INO | STATX_BTIME, &status) != 0)
    return std::nullopt;
  Sighting found{{status.stx_ino}, static_cast<mode_t>(status.stx_mode & S_IFMT)};
  // An entry of the disk is born again when it is copied up, but its number is never given to another.
  if ((status.stx_ino & disk_inode_mark) == 0)
    found.identity.born_ns = status.stx_btime.tv_sec * 1'000'000'000 + status.stx_btime.tv_nsec;
  return found;
}

// Moves each identity that it meets from `sought` to `found`. `upper` is the folder in the upper layer if all
// that this lacks is as on the disk, and otherwise -1.
Result<> search(int merged, int upper, const std::string& prefix, std::set<Identity>& sought,
                MoveTracker::Places& found) {
  if (sought.empty() || static_cast<std::size_t>(std::ranges::count(prefix, '/')) >= max_change_depth)
    return {};
  const auto names = TRY(list_directory(".", upper >= 0 ? upper : merged));
  for (const auto& name : names) {
    const auto entry = identify(merged, name);
    if (!entry || prefix.size() + name.size() > max_change_path_bytes) continue;
    if (sought.erase(entry->identity) > 0) found.emplace(entry->identity, prefix + name);
    if (entry->type != S_IFDIR) continue;
    constexpr int flags = O_RDONLY | O_DIRECTORY | O_NOFOLLOW;
    const auto inner = open_at(merged, name, flags);
    const Fd above = upper >= 0 ? open_at(upper, name, flags).value_or(Fd()) : Fd();
    const bool in_place = above && merges_in_place(above.get());
    if (inner) TRY(search(inner->get(), in_place ? above.get() : -1, prefix + name + "/", sought, found));
  }
  return {};
}

}  // namespace

void MoveTracker::note(int folder, const std::string& name, const std::string& path, Places* seen) {
  const auto entry = identify(folder, name);
  if (!entry) return;
  if (seen != nullptr) seen->emplace(entry->identity, path);
  const std::lock_guard lock(mutex_);
  entries_[{path, entry->type}] = {entry->identity};
}

void MoveTracker::note_gone(const struct stat& on_disk, const std::string& path) {
  const std::lock_guard lock(mutex_);
  entries_.try_emplace({path, on_disk.st_mode & S_IFMT}, Entry{{inode_in_overlay(on_disk.st_ino)}});
}

Result<std::vector<std::pair<std::string, std::string>>> MoveTracker::find_moves(int merged, int upper,
                                                                                 const Places& seen) {
  const std::lock_guard lock(mutex_);
  std::set<Identity> sought;
  for (const auto& [key, entry] : entries_) {
    if (!entry.is_searched && !seen.contains(entry.identity)) sought.insert(entry.identity);
  }
  Places hidden;
  TRY(search(merged, upper, "", sought, hidden));

  std::vector<std::pair<std::string, std::string>> moves;
  for (auto& [key, entry] : entries_) {
    const std::string& path = key.first;
    entry.is_searched = !seen.contains(entry.identity);
    const Places& places = entry.is_searched ? hidden : seen;
    if (const auto place = places.find(entry.identity); place != places.end()) entry.now = place->second;
    if (entry.now.empty() || entry.now == path) continue;
    const auto folder = entries_.find({parent_path(path), S_IFDIR});
    if (folder == entries_.end() || entry.now != folder->second.now + "/" + file_name(path))
      moves.emplace_back(path, entry.now);
  }
  return moves;
}

}  // namespace mayfly::agent

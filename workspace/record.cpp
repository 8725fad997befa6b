#include "workspace/record.h"

#include "lib/base/error_kind.h"
#include "lib/base/sha256.h"

namespace mayfly::workspace {
namespace {

// Call it once `progress` has taken the changes. When the bases outgrow their room, the oldest go. Those of
// refs stay, which are small or else in packed-refs.
void update_bases(Bases& bases, const Progress& progress, const Changes& changes) {
  for (const auto& [path, change] : changes) {
    if (!change.goes_ahead()) continue;
    const std::optional<Node>& agreed = progress.nodes.at(path);
    const auto old = bases.find(path);
    if (old != bases.end() && (!agreed || sha256(old->second) != agreed->sha256)) bases.erase(old);
    if (agreed && !change.base.empty() && change.base.size() <= max_bases_bytes) bases[path] = change.base;
  }
  constexpr std::size_t largest_ref = 256;
  std::multimap<std::uint64_t, Bases::iterator, std::greater<>> newest_first;
  for (auto base = bases.begin(); base != bases.end(); ++base) {
    if (base->second.size() > largest_ref && name_of(base->first) != "packed-refs")
      newest_first.emplace(nanoseconds_of(progress.nodes.at(base->first)->mtime), base);
  }
  std::size_t total = 0;
  for (const auto& [time, base] : newest_first) {
    total += base->second.size();
    if (total > max_bases_bytes) bases.erase(base);
  }
}

}  // namespace

Result<Destination> choose_destination(const Routing& routing, bool is_asked) {
  if (routing.has_review) return Destination::review;
  if (is_asked && routing.is_kept_from_source && !routing.syncs_on_a_timer) {
    return with_hint(
        fail(ErrorKind::conflict,
             "it is a copy of a sandbox with --changes-to, so its changes may not go to the source"),
        "`mayfly diff` shows them, and `mayfly rm` keeps them for `mayfly apply`; a copy can have a "
        "--changes-to of its own");
  }
  if (routing.discards) return Destination::nowhere;
  return is_asked || !routing.is_copy || routing.syncs_on_a_timer ? Destination::source : Destination::kept;
}

Progress MountRecord::progress_for(Destination destination) const {
  if (destination == Destination::source) return in_source;
  if (destination == Destination::review && !review.empty()) return in_review;
  // To a folder that starts empty, all that the source has is as if a refresh had brought it.
  return {.nodes = in_source.nodes, .brought = in_source.nodes};
}

Uploads MountRecord::uploads_in(const Mount& mount, const GuestHistory& history) const {
  Uploads uploads;
  for (const auto& [path, sha256, serial] : history.uploads) {
    if (const auto inside = path_under(path, mount.guest); inside && serial >= settled_at)
      uploads.emplace(mount.single_file ? name_of(mount.host) : *inside, sha256);
  }
  return uploads;
}

void MountRecord::inherit() {
  review.clear();
  in_review = {};
  has_delivered = false;
  provisional.clear();
}

void MountRecord::catch_up(const GuestHistory& history, std::size_t disk, const std::string& review_now) {
  if (!review.empty() && review != review_now) {
    review.clear();
    in_review = {};
    has_delivered = false;
  }
  const auto applied = history.updates.find(disk);
  if (pending_id.empty() || applied == history.updates.end() || applied->second != pending_id) return;
  take_in(pending);
  refreshed_at = history.serial;
  pending_id.clear();
  pending.clear();
}

void MountRecord::take_in(const Changes& changes) {
  in_source.take_in(changes);
  update_bases(bases, in_source, changes);
  if (!review.empty()) in_review.take_in(changes);
}

void MountRecord::advance(const Report& report, Destination destination, const std::string& folder,
                          std::uint64_t serial) {
  if (report.replaced_provisional) provisional.clear();
  if (report.left_behind) left_behind = *report.left_behind;
  bool delivers = false;
  for (const auto& [path, change] : report.changes) {
    if (change.incidental) continue;
    const bool waits = change.goes_ahead() && destination == Destination::kept;
    if (waits || change.held == Reason::lost) provisional.insert(path);
    delivers |= change.goes_ahead() && !waits;
  }
  has_delivered |= delivers;
  if (destination == Destination::source) {
    in_source.advance(report.changes);
    update_bases(bases, in_source, report.changes);
    if (report.outcome == Writeback::complete && !report.has_deferred)
      settled_at = std::max(settled_at, serial);
  } else if (destination == Destination::review && delivers) {
    in_review = progress_for(destination);
    in_review.advance(report.changes);
    review = folder;
  }
}

}  // namespace mayfly::workspace

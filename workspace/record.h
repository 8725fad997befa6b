// The one record of what a mount's source and a sandbox's guest last agreed on, and the decisions that rest
// on it. Nothing here makes a system call.
//
// Every write-back, diff and refresh measures both sides against this record. A write-back advances it as a
// step of its own journal, whichever process finishes that. A refresh notes its update here before sending
// it. So after any kill the record still matches the files.
#pragma once

#include "workspace/messages.h"
#include "workspace/transport.h"

namespace mayfly::workspace {

enum class Destination { source, review, kept, nowhere };

// What a sandbox's settings and its origin say about where its changes go.
struct Routing {
  bool discards = false;
  bool has_review = false;  // --changes-to
  bool is_copy = false;
  bool is_kept_from_source = false;  // an ancestor had --changes-to
  bool syncs_on_a_timer = false;
};

// `is_asked` is for a sync, as opposed to a pause or an end.
Result<Destination> choose_destination(const Routing& routing, bool is_asked);

// What a refresh found to be guarded in the source, in place of what the packing had found.
struct RefreshedGuards {
  std::map<std::string, Withheld, std::less<>> withheld;
  ProtectedPaths protected_paths;
  bool has_git = false;

  MAYFLY_STORED("refreshed guards", withheld, protected_paths, has_git)
};

struct MountRecord {
  // What changes that go there are measured against.
  Progress progress_for(Destination destination) const;
  // Those of the guest's uploads into this mount that a write-back may still find in the source.
  Uploads uploads_in(const Mount& mount, const GuestHistory& history) const;
  // A stream from before the last refresh would undo it.
  bool is_newer_than(const GuestHistory& history) const { return history.serial < refreshed_at; }

  // Makes a parent's record its copy's.
  void inherit();
  // Takes in a pending update if the guest got it, and forgets another review folder than this one.
  void catch_up(const GuestHistory& history, std::size_t disk, const std::string& review_now);
  // Records a refresh.
  void take_in(const Changes& changes);
  // Records a write-back of the streams with this serial. `folder` is its review folder, if it has one.
  void advance(const Report& report, Destination destination, const std::string& folder,
               std::uint64_t serial);

  Progress in_source;
  std::string review;  // the folder that `in_review` is about; empty until a write-back has gone to one
  Progress in_review;
  bool has_delivered = false;  // a change of this sandbox's own has reached the source or the review folder
  // The paths in kept/ that the next write-back replaces. What is kept after a conflict is not among them.
  std::set<std::string> provisional;
  std::uint64_t settled_at = 0;  // the serial of the last write-back that was complete, if it had uploads
  std::uint64_t refreshed_at = 0;
  std::string pending_id;  // of an update that the guest may or may not have applied
  Changes pending;
  std::optional<RefreshedGuards> guards;
  LeftBehind left_behind;  // as of the last write-back
  Bases bases;             // of the versions in `in_source`

  MAYFLY_STORED("mount record", in_source, review, in_review, has_delivered, provisional, settled_at,
                refreshed_at, pending_id, pending, guards, left_behind, bases)
};

}  // namespace mayfly::workspace

// What became of a task's changes. The log and the API give it as `writeback`, `changes` and `changes_at`.
#pragma once

#include <cstdint>
#include <vector>

#include "lib/base/json.h"
#include "lib/base/wire.h"

namespace mayfly {

// From best to worst. Checkpoints store these numbers, and those of ChangesPlace.
enum class Writeback : std::uint8_t { complete, waiting, conflict, lost };

// Of two mounts' places, the later one is reported, since it is the one that the user has to act on.
enum class ChangesPlace : std::uint8_t { none, discarded, applied, in_folder, kept, on_server };

struct Delivery {
  // Whether the user has the work, or was told where on their own machine it waits.
  bool is_success() const {
    return outcome == Writeback::complete || (outcome == Writeback::waiting && place == ChangesPlace::kept);
  }
  void add(const Delivery& other);
  void write_to(Json& fields) const;
  // An answer that lacks the fields reads as `lost`.
  static Delivery in(const Json& fields);

  Writeback outcome = Writeback::complete;
  ChangesPlace place = ChangesPlace::none;
  std::string folder;  // for `in_folder` and `kept`

  MAYFLY_STORED("delivery", outcome, place, folder)
};

const char* name_of(Writeback outcome);
// Lines for stderr.
std::string how_to_apply(const std::string& kept_folder);
std::string how_to_fetch(const std::string& sandbox);
inline constexpr std::string_view still_in_sandbox =
    "the sandbox still has its changes, so mend that and sync again";

// Why the guest still has the only copy of some change, so that to destroy it would lose work.
enum class Obstacle : std::uint8_t {
  none,
  lasting,       // such as a path that is too deep; another attempt would end the same way
  interruption,  // mayfly-writeback was killed, or a process ran out of descriptors
  no_room,       // a disk is full, or an earlier write-back cannot be finished yet
};

Obstacle obstacle_of(const Error& error);

struct WritebackReport : Delivery {
  // Nothing came back, for this reason.
  static WritebackReport of_failure(std::string_view what, const Error& error);
  void add(const WritebackReport& other);
  // For a sync that someone asked for, which must not pass for complete if it has left something for later.
  void tell_of_deferred();
  // As the API answers.
  Json describe() const;
  // The refusal of a request to end, for a report that has an obstacle.
  Failure refuse_to_end(std::string_view sandbox) const;

  std::vector<std::string> notes;  // lines for stderr, not yet escaped
  Obstacle obstacle = Obstacle::none;
  Error cause;                // why nothing of a single mount was applied, if that is known
  bool has_deferred = false;  // something was in use, so a merging write-back has left it for the next
};

}  // namespace mayfly

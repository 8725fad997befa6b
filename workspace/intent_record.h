// A write-back's entry in the state folder. It lets others wait for their turn at the same source, and
// finish the write-back if its processes die.
//
// It is the folder staging/SANDBOX-RANDOM@HOST, locked while its write-back lives. That holds `files`, the
// only part that mayfly-writeback can reach, and a file with the facts below, whose name is the stage.
// Nothing in a source is ever taken for a plan unless an intent record names it.
#pragma once

#include <functional>
#include <memory>

#include "workspace/mounts.h"

namespace mayfly::workspace {

// Locks tell the truth only among the processes of one kernel, which this names.
std::string this_host();

struct IntentFacts {
  std::string sandbox;
  std::string log;
  std::string host;  // these three are the mount's
  std::string guest;
  bool single_file = false;
  std::string review;
  std::string journal;
  std::string record;        // the path of the mount's record, if the write-back advances one
  std::uint64_t serial = 0;  // for MountRecord::advance()

  MAYFLY_STORED("intent", sandbox, log, host, guest, single_file, review, journal, record, serial)
};

class IntentRecord {
 public:
  enum class Stage {
    receiving,
    applying,  // it has its turn
    logged,    // and its changes are in the log
    ended,     // only its folders are left to remove
  };

  static Result<std::unique_ptr<IntentRecord>> create(const Home& home, IntentFacts facts);

  // Hands over, one by one, those whose processes have died. Removes what is left of any that never began.
  // Returns the space that they all took.
  static std::uint64_t adopt_abandoned(const Home& home,
                                       const std::function<void(std::unique_ptr<IntentRecord>)>& take);

  // Removes it, unless it was left for later.
  ~IntentRecord();
  void leave_for_later() { stays_ = true; }

  const IntentFacts& facts() const { return facts_; }
  std::string staging_path() const { return path_ + "/files"; }

  // The write-back lives while any process has this open.
  int lock() const { return lock_.get(); }

  Stage stage() const { return stage_; }
  Result<> set_stage(Stage stage);

  // Waits until no other write-back is changing this source, a folder above it or one inside it.
  Result<> take_turn();

 private:
  std::string path_;
  Fd lock_;
  IntentFacts facts_;
  Stage stage_ = Stage::receiving;
  bool stays_ = false;
};

// Waits a while for the write-backs that are changing any of these paths now.
void wait_for_write_backs(const Home& home, const std::vector<std::string>& paths);

// Whether a write-back of this sandbox has yet to advance its mount's record.
enum class Unfinished { none, abandoned, under_way };
Unfinished find_unfinished(const Home& home, const std::string& sandbox);

}  // namespace mayfly::workspace

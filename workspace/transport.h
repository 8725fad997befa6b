// How a workspace reaches its guest's mounts. This is all that differs between a local sandbox, whose owner
// asks the agent, and a remote one, whose client asks a gateway.
#pragma once

#include <map>

#include "agent/mounts/activity.h"
#include "lib/base/wire.h"
#include "workspace/requests.h"

namespace mayfly::workspace {

// A sandbox, between one checkpoint of it and the next.
struct Generation {
  std::string sandbox;
  std::uint64_t saves = 0;  // the checkpoints that it had before

  MAYFLY_STORED("generation", sandbox, saves)
};

// A file that was put into a writable mount from outside, as by `mayfly cp`.
struct UploadedFile {
  std::string path;  // in the guest
  std::string sha256;
  std::uint64_t serial = 0;

  MAYFLY_STORED("upload", path, sha256, serial)
};

// What the VM's owner knows of the mounts' past. It is saved with each checkpoint.
struct GuestHistory {
  // For each ancestor, the generation that was copied; and last the sandbox's own.
  std::vector<Generation> lineage;
  std::uint64_t serial = 0;  // counts streams and updates, and goes on counting in a copy
  std::vector<UploadedFile> uploads;
  std::map<std::uint64_t, std::string> updates;  // by disk: the id of the last one that the guest applied

  MAYFLY_STORED("history", lineage, serial, uploads, updates)
};

// Each mount's stream of changes, from one moment.
struct ChangeStreams {
  GuestHistory history;
  std::function<Result<Fd>(std::size_t disk)> open;
  // Fails if a disk behind the guest has ever failed it, so that its files may be damaged. Call it after the
  // streams have been read.
  std::function<Result<>()> check_disks = [] { return Result<>(); };
  Deadline deadline = no_deadline;
};

struct StreamRequest {
  std::vector<std::string> known;  // by disk: the files to leave out, as in agent/mounts/known_files.h
  std::uint64_t settled = 0;       // uploads with an earlier serial need not be listed any more
  bool includes_read_only = false;
  std::vector<std::string> left_out;  // by disk, as in agent/mounts/left_out.h
  bool names_only = false;
};

// Of the streams of names that one request gets, together.
inline constexpr std::size_t max_names_bytes = std::size_t{8} << 20;

struct UpdateReceipt {
  std::string in_the_way;  // a path at which the guest did not have what the update expects, if there is one
  GuestHistory history;    // just after the update
};

class Transport {
 public:
  virtual ~Transport() = default;
  virtual Result<ChangeStreams> take_changes(const StreamRequest& request) = 0;
  virtual Result<agent::Activity> count_activity() = 0;
  // For a request with `names_only`: by disk, as much of each writable mount's stream as fits. There are none
  // if the changes were taken earlier, so that the guest cannot be asked.
  virtual Result<std::vector<std::string>> take_names(const StreamRequest& /*request*/) { return {}; }
  virtual Result<UpdateReceipt> send_update(std::size_t disk, const std::string& id, const Spool& update) = 0;
};

}  // namespace mayfly::workspace

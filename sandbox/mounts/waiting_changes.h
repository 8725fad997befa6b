// The changes that wait on a server for the client that sent a sandbox's mounts. They may be the only copy of
// the task's work, so only that client's request removes them.
//
// A sandbox has one entry from its start: a folder ID.SERIAL with a header, and a stream for each mount once
// any have been taken. A later entry takes its place. The header's file is named `last` if the sandbox can
// have no later changes, since a rename works even on a full disk.
#pragma once

#include "lib/base/json.h"
#include "lib/base/locations.h"
#include "lib/base/sha256.h"
#include "workspace/transport.h"

namespace mayfly {

namespace api {
struct ChangesInfo;
}

// The label by which a client finds its own state for a sandbox's mounts. Copies inherit it.
inline constexpr const char* sent_mounts_label = "mayfly.mounts";

// As the API has it, which only Mayfly's client reads.
std::string encode_history(const workspace::GuestHistory& history);
Result<workspace::GuestHistory> decode_history(const std::string& encoded, const std::string& sandbox);

struct ChangesHeader {
  // As the API has it.
  api::ChangesInfo describe() const;
  static Result<ChangesHeader> parse(const Json& described);

  std::string sandbox;
  std::string name;
  std::string client_key;  // the value of its `sent_mounts_label`
  bool discards = false;
  bool has_streams = false;
  std::int64_t taken_ns = 0;  // since 1970
  std::string doubt;          // how a disk failed under the guest, if one did
  workspace::GuestHistory history;
  bool is_last = false;  // when it is read, the file's name overrules the stored value

  MAYFLY_STORED("waiting changes", sandbox, name, client_key, discards, has_streams, taken_ns, doubt, history,
                is_last)
};

// One tenant's. What it does not have is `not_found`.
class WaitingChanges {
 public:
  WaitingChanges(std::string folder, std::uint64_t quota) : folder_(std::move(folder)), quota_(quota) {}

  // An entry that is being written, and vanishes unless it is published.
  class Draft {
   public:
    struct Stream {
      ByteTally tally;
      bool is_whole = false;
    };
    Result<Stream> add(std::size_t mount, int stream, std::uint64_t most, Deadline deadline) const;
    const std::string& path() const { return path_; }

   private:
    friend class WaitingChanges;
    std::string path_;
    std::shared_ptr<void> lock_;
  };
  Result<Draft> make_draft() const;
  // Once this returns, the streams survive a crash of the host.
  Result<> publish(const Draft& draft, const ChangesHeader& header) const;
  Result<> set_last(const std::string& sandbox, bool is_last) const;

  // The path of the sandbox's latest entry.
  Result<std::string> latest(const std::string& sandbox) const;
  // By id, or else the latest with this name.
  Result<ChangesHeader> find(const std::string& sandbox) const;
  std::vector<ChangesHeader> list() const;
  // With a serial, only the stream of that entry will do.
  Result<Fd> open(const std::string& sandbox, std::size_t mount, std::optional<std::uint64_t> serial) const;
  void drop(const std::string& sandbox) const;

  // Fails as `full` while what waits is past the quota. New work is then refused, and nothing is evicted.
  Result<> check_room() const;
  const std::string& folder() const { return folder_; }
  // Removes those that crashes left.
  void sweep_drafts() const;

 private:
  // The paths of a sandbox's entries, or of all, by sandbox and then by age.
  std::map<std::pair<std::string, std::uint64_t>, std::string> entries(const std::string& sandbox = "") const;

  std::string folder_;
  std::uint64_t quota_;
};

}  // namespace mayfly

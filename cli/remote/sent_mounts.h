// The mounts of a sandbox behind a gateway. They are packed, guarded and written back on this machine, and
// the server only carries their bytes.
//
// What write-back must remember lies in sent/KEY in the state folder, where KEY is the sandbox's label
// `mayfly.mounts`. Copies inherit that label, so each starts from the state that the first sandbox began
// with.
#pragma once

#include "cli/remote/client.h"
#include "cli/run_options.h"

namespace mayfly::cli {

class SentMounts {
 public:
  // Takes what only concerns this machine's files out of a request for a gateway. If there are mounts, it
  // sends what the server lacks of them and puts their disks in. Null if there are none, or the pool is
  // local.
  static Result<std::unique_ptr<SentMounts>> send(const PoolClient& pool, const Spec& spec, Json& body);

  // Those of a sandbox that lives, or of one that has ended and whose changes are yet to be fetched. Null if
  // it has none, or the pool is local.
  static Result<std::unique_ptr<SentMounts>> find(const PoolClient& pool, const std::string& sandbox);

  // Removes the folder if no sandbox came of it.
  ~SentMounts();

  // After send(), once the sandbox exists.
  Result<> adopt(const std::string& sandbox);

  const std::string& sandbox() const { return sandbox_; }
  const std::string& log_path() const { return log_->path(); }

  // The body of a sync whose changes go to write_back().
  std::string sync_request() const;

  // `answer` is the server's to a sync, a pause or the sandbox's end; null if it had ended before. This
  // applies the changes that wait there, and returns `answer` with the outcome and the notes of that.
  Result<Json> write_back(Json answer, bool has_ended);

  Result<Spool> diff(const DiffRequest& request);
  Result<RefreshReport> refresh(const RefreshRequest& request);

  // Returns the bytes freed.
  static std::uint64_t trim(const Home& home, Duration max_age);

 private:
  // This is a stored format, and so is the workspace in it.
  struct State {
    std::vector<std::string> exclude, include;
    bool discard = false;
    std::string changes_to;
    std::uint64_t max_bytes = 0;
    std::string log;
    bool is_copy = false;
    std::uint64_t disks = 0;
    std::string workspace;
    void fields(auto& visit) {
      visit(exclude, include, discard, changes_to, max_bytes, log, is_copy, disks, workspace);
    }
  };

  SentMounts(PoolClient pool, Home home, std::string key);
  Result<> open(const std::string& sandbox);
  Result<> store(const std::string& name);
  Result<> ask_guest() const;
  Result<Fd> fetch(std::size_t disk);
  void forget() const;

  const PoolClient pool_;
  const Home home_;
  const std::string key_;
  const std::string folder_;
  Fd lock_;
  std::string sandbox_;
  State state_;
  std::unique_ptr<Workspace> workspace_;
  std::unique_ptr<BoundaryLog> log_;
  std::vector<Spool> fetched_;
  bool is_new_ = false;
  bool is_cut_off_ = false;  // a fetch failed, but may succeed later
};

}  // namespace mayfly::cli

// Takes in a guest's change stream. The stream is hostile: past this file its paths are relative,
// within the limits and form a tree, and its content lies in files named by number.
#pragma once

#include <memory>
#include <set>

#include "base/locations.h"
#include "sandbox/workspace/manifest.h"
#include "sandbox/workspace/mounts.h"

namespace mayfly::workspace {

// Both are for one write-back, over all its mounts.
inline constexpr std::size_t max_changes = 500'000;
inline constexpr std::size_t max_change_name_bytes = std::size_t{64} << 20;

// What one write-back may still take from the guest.
struct Allowance {
  Result<> count_entry(std::size_t text_bytes);
  Result<> count_bytes(std::uint64_t count);

  std::uint64_t max_bytes = 0;
  std::size_t max_entries = max_changes;
  std::uint64_t bytes = 0;
  std::size_t entries = 0;
  std::size_t name_bytes = 0;
};

// A private folder of received content, which goes with its owner.
class Staging {
 public:
  static Result<std::unique_ptr<Staging>> create(const Home& home, const std::string& sandbox_id,
                                                 std::uint64_t max_bytes);
  static std::uint64_t sweep(const Home& home);
  ~Staging();

  int folder() const { return folder_.get(); }
  const std::string& path() const { return path_; }
  Allowance& allowance() { return allowance_; }

  struct NewFile {
    std::string name;
    Fd file;
  };
  Result<NewFile> add();

 private:
  std::string path_;
  Fd folder_;
  Allowance allowance_;
  std::size_t count_ = 0;
};

struct Arrival {
  Node node;
  std::string content;  // a file's name in the staging folder; hard links share it
};

struct Received {
  std::map<std::string, Arrival, std::less<>> present;
  std::set<std::string, std::less<>> removed;
  std::set<std::string> linked;  // content that has several names
  Result<> status;               // after a failure, the rest is what had arrived whole
};

Received receive_changes(int stream, Deadline deadline, const Mount& mount, Staging& staging);

}  // namespace mayfly::workspace

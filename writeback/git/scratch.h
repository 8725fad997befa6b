// A repository in the staging folder, in which the host's git examines what a guest sent. It borrows the
// source's objects. It has no hooks, and no config but what is written here.
#pragma once

#include <vector>

#include "writeback/staging.h"

namespace mayfly::writeback {

class ScratchRepository {
 public:
  // `objects` is the host's folder of them, or empty. Nothing is made until the first use.
  ScratchRepository(const Staging& staging, std::string objects, Deadline deadline)
      : path_(staging.path() + "/git"), objects_(std::move(objects)), deadline_(deadline) {}
  ScratchRepository(const ScratchRepository&) = delete;
  ScratchRepository& operator=(const ScratchRepository&) = delete;
  ~ScratchRepository();

  Result<> use_sha256();
  std::size_t hash_bytes() const { return hash_bytes_; }
  Deadline deadline() const { return deadline_; }
  const std::string& path() const { return path_; }

  // Paths are relative to the repository. `content` is a name in the staging folder.
  Result<> link(std::string_view path, const std::string& content);
  Result<> write(std::string_view path, std::string_view text);

  struct Answer {
    bool ok = false;
    std::string text;  // the output, or else the first line of git's complaint
  };

  // Fails only if git could not do its work, as opposed to finding fault with what it was given.
  Result<Answer> git(std::vector<std::string> arguments, std::string_view input = "");
  Result<Answer> git(std::vector<std::string> arguments, const Fd& input);

 private:
  Result<> create();

  std::string path_;
  std::string objects_;
  Deadline deadline_;
  std::size_t hash_bytes_ = 20;
  bool created_ = false;
};

}  // namespace mayfly::writeback

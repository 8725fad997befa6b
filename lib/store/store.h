// A bounded cache on disk that many processes share. An entry is a folder of files that never change.
// Eviction only unlinks, so whoever has opened an entry's files may go on using them.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "lib/base/files.h"

namespace mayfly {

class Store {
 public:
  using Builder = std::function<Result<>(const std::string& folder)>;

  Store(std::string folder, std::uint64_t max_bytes) : folder_(std::move(folder)), max_bytes_(max_bytes) {}

  // The entry's folder, held against eviction while the descriptor is open; invalid if there is none.
  // A key is a plain file name that does not start with a dot.
  Fd find(const std::string& key) const;

  // The same, but fills a missing entry first. Of concurrent callers one builds and the rest wait.
  // The entry appears whole and flushed, or not at all.
  Result<Fd> find_or_build(const std::string& key, const Builder& build) const;

  void drop(const std::string& key) const;

  // Removes what crashed builders left, then the least recently used entries that are not held
  // until the rest fit. Returns the bytes freed.
  std::uint64_t trim(std::uint64_t max_bytes) const;
  std::uint64_t trim() const { return trim(max_bytes_); }

 private:
  std::string folder_;
  std::uint64_t max_bytes_;
};

// Creates the folder if need be and takes its exclusive lock, waiting for it. The lock lasts while
// the descriptor is open, so an unlocked folder marks an owner that died.
Result<Fd> make_locked_directory(const std::string& path);

// Opens a folder and takes its shared lock, which keeps remove_if_unlocked() away.
Result<Fd> hold_directory(const std::string& path);

// Removes the folder unless its lock is held. Returns whether it did.
bool remove_if_unlocked(const std::string& path);

// Disk space that a file, or all the files beneath a folder, take up.
std::uint64_t space_used(const std::string& path);

struct StoredEntry {
  std::string name;
  std::uint64_t size = 0;    // its space_used()
  std::int64_t used_ns = 0;  // the time of its file or folder
};

// What a folder holds, in the order in which a cache would keep it.
std::vector<StoredEntry> newest_first(const std::string& folder);

}  // namespace mayfly

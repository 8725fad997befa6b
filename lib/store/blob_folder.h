// A folder of files that are named by the SHA-256 of their bytes. Many processes may share it. A blob's time
// is that of its last use.
#pragma once

#include "lib/store/store.h"

namespace mayfly {

bool is_sha256(std::string_view text);

// The SHA-256 of a whole file, wherever its position is.
Result<std::string> hash_content(int file);

class BlobFolder {
 public:
  // A blob that is not flushed may be damaged by a crash, which read() notices.
  BlobFolder(std::string folder, Flush flush) : folder_(std::move(folder)), flush_(flush) {}

  const std::string& folder() const { return folder_; }
  std::string path_of(const std::string& name) const { return folder_ + "/" + name; }

  // Whether it is there. This counts as a use.
  bool use(const std::string& name) const;

  // Returns its name. One that was there and damaged is replaced.
  Result<std::string> add(std::string_view bytes) const;

  // The name may be hostile. Fails unless the bytes match it.
  Result<std::string> read(const std::string& name, std::size_t limit) const;

  // Asks about each blob, the most recently used first. Returns the bytes freed.
  std::uint64_t keep_only(const std::function<bool(const StoredEntry&)>& stays) const;

  // Keeps the most recently used that are young enough and fit.
  std::uint64_t trim(std::uint64_t room, Duration max_age = Duration::max()) const;

 private:
  std::string folder_;
  Flush flush_;
};

}  // namespace mayfly

// The hash that names a repository's objects and seals its index.
#pragma once

#include <string>
#include <string_view>

#include "lib/base/sha256.h"

namespace mayfly {

class GitHash {
 public:
  // SHA-256 if a hash has 32 bytes, and otherwise SHA-1.
  explicit GitHash(std::size_t hash_bytes);
  void update(std::string_view bytes);
  std::string finish();  // as lower-case hex

 private:
  bool is_sha256_;
  Sha256 sha256_;
  SHA_CTX sha1_{};
};

}  // namespace mayfly

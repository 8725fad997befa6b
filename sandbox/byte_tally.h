// Counts and hashes bytes that cross the boundary, for the log.
#pragma once

#include <cstdint>

#include "lib/base/sha256.h"

namespace mayfly {

struct ByteTally {
  void add(std::string_view bytes) {
    size += bytes.size();
    hash.update(bytes);
  }

  std::string digest() const { return Sha256(hash).finish(); }

  std::uint64_t size = 0;
  Sha256 hash;
};

}  // namespace mayfly

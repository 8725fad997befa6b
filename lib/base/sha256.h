// SHA-256, as lower-case hex.
#pragma once

#include <openssl/sha.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace mayfly {

class Sha256 {
 public:
  Sha256();
  void update(std::string_view bytes);
  std::string finish();

 private:
  SHA256_CTX context_;
};

std::string sha256(std::string_view bytes);

// XXH3 with 64 bits: quick, and the same in every build and on every machine. It does not resist an attacker.
std::uint64_t stable_hash(std::string_view bytes);

// Counts and hashes bytes that cross the boundary, for the log.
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

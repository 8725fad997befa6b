// SHA-256, as lower-case hex.
#pragma once

#include <openssl/sha.h>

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

}  // namespace mayfly

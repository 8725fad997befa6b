// OpenSSL's newer interface loads its providers on first use, which takes longer than a whole write-back.
#define OPENSSL_SUPPRESS_DEPRECATED

#include "lib/git/hash.h"

#include "lib/base/text.h"

namespace mayfly {

GitHash::GitHash(std::size_t hash_bytes) : is_sha256_(hash_bytes == SHA256_DIGEST_LENGTH) {
  SHA1_Init(&sha1_);
}

void GitHash::update(std::string_view bytes) {
  if (is_sha256_) return sha256_.update(bytes);
  SHA1_Update(&sha1_, bytes.data(), bytes.size());
}

std::string GitHash::finish() {
  if (is_sha256_) return sha256_.finish();
  std::string digest(SHA_DIGEST_LENGTH, '\0');
  SHA1_Final(reinterpret_cast<unsigned char*>(digest.data()), &sha1_);
  return to_hex(digest);
}

}  // namespace mayfly

// Uses OpenSSL's deprecated SHA256_* functions. Their replacement, the EVP interface, would load providers
// and a configuration file at every start, and add megabytes to a statically linked program.
#define OPENSSL_SUPPRESS_DEPRECATED

#include "lib/base/sha256.h"

#include <xxhash.h>

#include "lib/base/text.h"

namespace mayfly {

Sha256::Sha256() { SHA256_Init(&context_); }

void Sha256::update(std::string_view bytes) { SHA256_Update(&context_, bytes.data(), bytes.size()); }

std::string Sha256::finish() {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256_Final(reinterpret_cast<unsigned char*>(digest.data()), &context_);
  return to_hex(digest);
}

std::string sha256(std::string_view bytes) {
  Sha256 hash;
  hash.update(bytes);
  return hash.finish();
}

std::uint64_t stable_hash(std::string_view bytes) { return ::XXH3_64bits(bytes.data(), bytes.size()); }

}  // namespace mayfly

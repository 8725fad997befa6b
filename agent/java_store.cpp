// The layout is that of sun.security.provider.JavaKeyStore in OpenJDK. The deprecated SHA1_* functions are
// used because they link none of OpenSSL's other megabytes into the agent.
#define OPENSSL_SUPPRESS_DEPRECATED

#include "agent/java_store.h"

#include <openssl/sha.h>
#include <resolv.h>

#include <array>
#include <cstdint>

#include "lib/base/certificate_bundles.h"

namespace mayfly::agent {
namespace {

constexpr std::uint32_t magic = 0xfeedfeed;
constexpr std::uint32_t version = 2;
constexpr std::uint32_t trusted_certificate = 2;

template <typename Number>
std::string big_endian(Number number) {
  std::string bytes;
  for (int shift = 8 * sizeof number - 8; shift >= 0; shift -= 8) bytes += static_cast<char>(number >> shift);
  return bytes;
}

std::string java_text(const std::string& text) {
  return big_endian(static_cast<std::uint16_t>(text.size())) + text;
}

// Empty if it is not base64.
std::string decode(std::string_view base64) {
  std::string bytes(base64.size(), '\0');
  const int size =
      b64_pton(std::string(base64).c_str(), reinterpret_cast<unsigned char*>(bytes.data()), bytes.size());
  bytes.resize(std::max(size, 0));
  return bytes;
}

// Over the password in UTF-16, a fixed phrase, and the store.
std::string checksum(std::string_view store) {
  std::string lead;
  for (const char letter : std::string_view("changeit")) lead += big_endian<std::uint16_t>(letter);
  lead += "Mighty Aphrodite";
  SHA_CTX context;
  SHA1_Init(&context);
  SHA1_Update(&context, lead.data(), lead.size());
  SHA1_Update(&context, store.data(), store.size());
  std::array<unsigned char, SHA_DIGEST_LENGTH> digest{};
  SHA1_Final(digest.data(), &context);
  return {digest.begin(), digest.end()};
}

}  // namespace

std::string make_java_store(std::string_view bundle) {
  std::string entries;
  std::uint32_t count = 0;
  for (const auto base64 : certificates_in(bundle)) {
    const std::string certificate = decode(base64);
    if (certificate.empty()) continue;
    const std::uint64_t date = 0;
    entries += big_endian(trusted_certificate) + java_text("root" + std::to_string(count++)) +
               big_endian(date) + java_text("X.509") +
               big_endian(static_cast<std::uint32_t>(certificate.size()));
    entries += certificate;
  }
  const std::string store = big_endian(magic) + big_endian(version) + big_endian(count) + entries;
  return store + checksum(store);
}

}  // namespace mayfly::agent

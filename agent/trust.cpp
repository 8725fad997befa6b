// The deprecated SHA1_* functions are used because they link none of OpenSSL's other megabytes into the
// agent.
#define OPENSSL_SUPPRESS_DEPRECATED

#include "agent/trust.h"

#include <openssl/sha.h>
#include <resolv.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "agent/protocol.h"
#include "lib/base/certificate_bundles.h"
#include "lib/base/files.h"
#include "lib/base/units.h"

namespace mayfly::agent {
namespace {

constexpr std::uint32_t java_store_magic = 0xfeedfeed;
constexpr std::uint32_t java_store_version = 2;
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
std::string decode_certificate(std::string_view base64) {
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

// Java reads no PEM bundle, so it gets the same roots as a JKS file, with the customary password `changeit`.
// The layout is that of sun.security.provider.JavaKeyStore in OpenJDK.
std::string make_java_store(std::string_view bundle) {
  std::string entries;
  std::uint32_t count = 0;
  for (const auto base64 : certificates_in(bundle)) {
    const std::string certificate = decode_certificate(base64);
    if (certificate.empty()) continue;
    const std::uint64_t date = 0;
    entries += big_endian(trusted_certificate) + java_text("root" + std::to_string(count++)) +
               big_endian(date) + java_text("X.509") +
               big_endian(static_cast<std::uint32_t>(certificate.size()));
    entries += certificate;
  }
  const std::string store =
      big_endian(java_store_magic) + big_endian(java_store_version) + big_endian(count) + entries;
  return store + checksum(store);
}

}  // namespace

Result<> trust(const std::string& certificates, ReadFile read, WriteFile write) {
  std::string roots;
  for (const char* path : system_bundles) {
    std::string bundle = read(path);
    if (bundle.empty()) continue;
    if (!bundle.ends_with(certificates)) bundle += "\n" + certificates;
    TRY(write(path, bundle));
    if (roots.empty()) roots = std::move(bundle);
  }
  if (roots.empty()) roots = certificates;
  TRY(write(java_store_path, make_java_store(roots)));
  return write(ca_bundle_path, roots);
}

std::string read_in_root(const std::string& path) {
  const auto file = open_file(path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
  return file ? read_to_end(file->get(), 16 * MiB, after(std::chrono::seconds(5))).value_or("") : "";
}

Result<> write_in_root(const std::string& path, std::string_view content) {
  TRY(make_directories(parent_path(path), 0755));
  return replace_file(real_path(path).value_or(path), content, 0644);
}

bool root_has_roots() {
  return std::ranges::any_of(system_bundles, [](const char* path) { return !read_in_root(path).empty(); });
}

}  // namespace mayfly::agent

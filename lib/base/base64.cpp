#include "lib/base/base64.h"

#include <openssl/evp.h>

namespace mayfly {

std::string to_base64(std::string_view bytes) {
  std::string text(bytes.size() / 3 * 4 + 5, '\0');
  text.resize(::EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                                reinterpret_cast<const unsigned char*>(bytes.data()),
                                static_cast<int>(bytes.size())));
  return text;
}

std::optional<std::string> from_base64(std::string_view encoded) {
  std::string text(encoded);
  std::erase_if(text, [](char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; });
  text.erase(text.find_last_not_of('=') + 1);
  // OpenSSL would read an inner '=' as zero bits, and pass over a last '-'.
  if (text.size() % 4 == 1 || text.find('=') != std::string::npos || text.ends_with('-')) return std::nullopt;
  const std::size_t size = text.size() * 3 / 4;
  text.append((4 - text.size() % 4) % 4, '=');
  std::string bytes(text.size(), '\0');
  const int decoded =
      ::EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                        reinterpret_cast<const unsigned char*>(text.data()), static_cast<int>(text.size()));
  if (decoded < 0) return std::nullopt;
  bytes.resize(size);
  return bytes;
}

}  // namespace mayfly

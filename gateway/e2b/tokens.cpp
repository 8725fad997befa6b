#include "gateway/e2b/tokens.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>

#include <array>

#include "lib/base/base64.h"
#include "lib/base/sha256.h"
#include "lib/base/text.h"
#include "lib/base/units.h"

namespace mayfly::gateway::e2b {
namespace {

bool is_same(std::string_view given, std::string_view right) {
  return given.size() == right.size() && ::CRYPTO_memcmp(given.data(), right.data(), right.size()) == 0;
}

}  // namespace

std::string token_for(const Settings& settings, std::string_view tenant, std::string_view sandbox) {
  const std::string text = fmt::format("{}/{}", tenant, sandbox);
  const std::string& secret = settings.token_secret;
  std::array<unsigned char, SHA256_DIGEST_LENGTH> mac{};
  if (::HMAC(::EVP_sha256(), secret.data(), static_cast<int>(secret.size()),
             reinterpret_cast<const unsigned char*>(text.data()), text.size(), mac.data(),
             nullptr) == nullptr)
    throw std::bad_alloc();
  return fmt::format("{}.{}", tenant, to_hex({reinterpret_cast<const char*>(mac.data()), mac.size()}));
}

// It is a hash of the access token, so a client cannot get the access token by naming the sandbox cleverly.
std::string traffic_token_for(const Settings& settings, std::string_view tenant, std::string_view sandbox) {
  return fmt::format("{}.{}", tenant, sha256("traffic " + token_for(settings, tenant, sandbox)));
}

const Tenant* tenant_with_token(const Settings& settings, std::string_view token, std::string_view sandbox,
                                bool takes_traffic_token) {
  const std::string_view tenant = token.substr(0, token.find('.'));
  const bool is_right = is_same(token, token_for(settings, tenant, sandbox)) ||
                        (takes_traffic_token && is_same(token, traffic_token_for(settings, tenant, sandbox)));
  return is_right ? settings.tenant_named(tenant) : nullptr;
}

bool is_signed(const Query& query, bool writes, std::string_view token) {
  const auto value = [&](const char* name) { return query.contains(name) ? query.at(name) : ""; };
  std::string text =
      fmt::format("{}:{}:{}:{}", value("path"), writes ? "write" : "read", value("username"), token);
  if (query.contains("signature_expiration")) {
    if (parse_number<std::int64_t>(value("signature_expiration")).value_or(0) < unix_time_ms() / 1000)
      return false;
    text += ":" + value("signature_expiration");
  }
  std::string signature = "v1_" + to_base64(from_hex(sha256(text)).value_or(""));
  std::erase(signature, '=');
  return is_same(value("signature"), signature);
}

}  // namespace mayfly::gateway::e2b

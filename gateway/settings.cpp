#include "gateway/settings.h"

#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/pem.h>

#include <algorithm>

#include "lib/base/random.h"
#include "lib/base/sha256.h"

namespace mayfly::gateway {
namespace {

Owned<BIO, BIO_free> reader_of(const std::string& text) {
  return Owned<BIO, BIO_free>(::BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
}

int give_no_password(char*, int, int, void*) { return -1; }

Result<proxy::TlsContext> make_context(const ConfigUpdate& update) {
  proxy::TlsContext context = TRY(proxy::make_tls_context(::TLS_server_method()));
  const auto chain = reader_of(update.certificate);
  const auto next = [&] {
    return proxy::Certificate(::PEM_read_bio_X509(chain.get(), nullptr, give_no_password, nullptr));
  };
  const proxy::Certificate leaf = next();
  if (!leaf || ::SSL_CTX_use_certificate(context.get(), leaf.get()) != 1)
    return proxy::fail_openssl("gateway.certificate: expected a chain of certificates in PEM");
  while (const proxy::Certificate issuer = next()) {
    if (SSL_CTX_add1_chain_cert(context.get(), issuer.get()) != 1)
      return proxy::fail_openssl("gateway.certificate: cannot use the chain");
  }
  const proxy::Key key(
      ::PEM_read_bio_PrivateKey(reader_of(update.private_key).get(), nullptr, give_no_password, nullptr));
  if (!key) return proxy::fail_openssl("gateway.private_key: expected a key in PEM, with no password");
  if (::X509_check_private_key(leaf.get(), key.get()) != 1 ||
      ::SSL_CTX_use_PrivateKey(context.get(), key.get()) != 1)
    return proxy::fail_openssl("gateway.private_key: it is not the certificate's key");
  return context;
}

}  // namespace

Result<std::shared_ptr<const Settings>> Settings::make(const ConfigUpdate& update) {
  auto settings = std::make_shared<Settings>(Settings{update.gateway});
  settings->token_secret = update.token_secret.empty() ? random_hex(32) : update.token_secret;
  settings->is_draining = update.is_draining;
  settings->is_starting = update.is_starting;
  if (update.replica) settings->peers = TRY(Peers::make(*update.replica, settings->token_secret));
  if (!update.certificate.empty()) settings->tls = TRY(make_context(update));
  return settings;
}

const Tenant* Settings::tenant_with_key(std::string_view key) const {
  const std::string hash = sha256(key);
  const Tenant* found = nullptr;
  for (const Tenant& tenant : tenants) {
    for (const std::string& stored : tenant.key_hashes) {
      if (::CRYPTO_memcmp(stored.data(), hash.data(), hash.size()) == 0) found = &tenant;
    }
  }
  // The hash of nothing is what an unset variable gives to whoever writes the configuration.
  return key.empty() ? nullptr : found;
}

bool Settings::may_read_metrics(std::string_view key) const {
  const std::string hash = sha256(key);
  return !key.empty() && !metrics_key_hash.empty() &&
         ::CRYPTO_memcmp(metrics_key_hash.data(), hash.data(), hash.size()) == 0;
}

const Tenant* Settings::tenant_named(std::string_view name) const {
  const auto found = std::ranges::find(tenants, name, &Tenant::name);
  return found == tenants.end() ? nullptr : &*found;
}

}  // namespace mayfly::gateway

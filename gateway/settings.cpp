#include "gateway/settings.h"

#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/pem.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "lib/base/json.h"
#include "lib/base/random.h"
#include "lib/base/sha256.h"
#include "lib/base/text.h"
#include "lib/base/units.h"

namespace mayfly::gateway {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view hash_prefix = "sha256:";

// A refusal does not quote the value, which may be a key that was put there unhashed.
std::string read_hash(JsonObject& object, const std::string& key, const std::string& text) {
  std::string hash = to_lower(text.substr(std::min(hash_prefix.size(), text.size())));
  if (!text.starts_with(hash_prefix) || from_hex(hash).value_or("").size() != SHA256_DIGEST_LENGTH)
    object.refuse(key, "expected sha256: and 64 hex digits, as `mayfly serve --new-key` prints");
  return hash;
}

Result<Tenant> read_tenant(const Json& value, std::size_t index, const Settings& settings) {
  JsonObject object(value, fmt::format("tenants[{}]", index));
  object.require({"name", "keys"});
  Tenant tenant{.name = object.text("name").value_or(""), .allow_hosts = object.texts("allow_hosts")};
  tenant.max_requests = object.integer("max_requests", 1, most_connections).value_or(tenant.max_requests);
  for (const std::string& text : object.texts("keys")) {
    const std::string hash = read_hash(object, "keys", text);
    for (const Tenant& other : settings.tenants) {
      if (std::ranges::count(other.key_hashes, hash) > 0)
        object.refuse("keys", other.name + " has one of them too");
    }
    tenant.key_hashes.push_back(hash);
  }
  TRY(object.status());
  return tenant;
}

void read_timeout(JsonObject& object, const std::string& key, Duration& timeout) {
  const Json* field = object.find(key);
  if (field == nullptr) return;
  timeout =
      parse_duration(field->is_number() ? dump_json(*field) : object.text(key).value_or("")).value_or(0s);
  if (timeout < 1s || timeout > 1h) object.refuse(key, "expected a duration from 1s to 1h");
}

Result<> read_limits(const Json& value, Settings& settings) {
  JsonObject object(value, "gateway");
  // `mayfly serve` reads the files that these name.
  for (const char* key : {"certificate", "private_key"}) object.text(key);
  if (const auto hash = object.text("metrics_key"))
    settings.metrics_key_hash = read_hash(object, "metrics_key", *hash);
  settings.max_connections =
      object.integer("max_connections", 1, most_connections).value_or(most_connections);
  read_timeout(object, "request_timeout", settings.request_timeout);
  read_timeout(object, "idle_timeout", settings.idle_timeout);
  read_timeout(object, "peer_timeout", settings.peer_timeout);
  return object.finish();
}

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

Result<std::shared_ptr<const Settings>> Settings::parse(const ConfigUpdate& update) {
  const Json config = TRY(parse_json(update.config));
  JsonObject object(config);
  auto settings = std::make_shared<Settings>();
  settings->token_secret = update.token_secret.empty() ? random_hex(32) : update.token_secret;
  settings->is_draining = update.is_draining;
  settings->is_starting = update.is_starting;
  if (update.replica) settings->peers = TRY(Peers::make(*update.replica, settings->token_secret));
  for (const Json* tenant : object.array("tenants"))
    settings->tenants.push_back(TRY(read_tenant(*tenant, settings->tenants.size(), *settings)));
  if (const Json* limits = object.find("gateway")) TRY(read_limits(*limits, *settings));
  TRY(object.status());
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

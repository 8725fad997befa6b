// OpenSSL 3.0 builds every algorithm of a kind when one is first needed, and walks through all their
// names for each certificate that it parses. So the proxy loads a provider that passes on only those of
// OpenSSL's own that TLS uses. It implements none itself.
#include "proxy/algorithms.h"

#include <openssl/core_dispatch.h>
#include <openssl/crypto.h>
#include <openssl/provider.h>

#include <algorithm>
#include <array>
#include <map>
#include <vector>

#include "proxy/certificates.h"

namespace mayfly::proxy {
namespace {

constexpr const char* provider_name = "mayfly";

OSSL_PROVIDER* standard = nullptr;  // in a library context of its own

bool is_named(const OSSL_ALGORITHM& algorithm, std::initializer_list<std::string_view> names) {
  const std::string_view all = algorithm.algorithm_names;
  return std::ranges::find(names, all.substr(0, all.find(':'))) != names.end();
}

// Kinds of key are left out by name, so that those of a later OpenSSL pass.
bool is_needed(int operation, const OSSL_ALGORITHM& algorithm) {
  switch (operation) {
    case OSSL_OP_CIPHER:
      // CTR and ECB are for the random number generator.
      return is_named(algorithm, {"AES-128-GCM", "AES-256-GCM", "ChaCha20-Poly1305", "AES-128-CBC",
                                  "AES-256-CBC", "AES-256-CTR", "AES-256-ECB"});
    case OSSL_OP_KEYMGMT:
      return !is_named(algorithm, {"DSA", "DHX", "SM2", "CMAC", "SIPHASH", "POLY1305", "SCRYPT"});
    case OSSL_OP_DECODER:
    case OSSL_OP_ENCODER:
      // Only a certificate's key is ever read or written.
      return std::string_view(algorithm.property_definition)
                 .ends_with("put=der,structure=SubjectPublicKeyInfo") &&
             !is_named(algorithm, {"DSA", "DH", "DHX", "SM2", "X25519", "X448"});
    default: return true;
  }
}

const OSSL_ALGORITHM* query_operation(void*, int operation, int* no_cache) {
  static std::map<int, std::vector<OSSL_ALGORITHM>> offered;
  const OSSL_ALGORITHM* next = ::OSSL_PROVIDER_query_operation(standard, operation, no_cache);
  if (next == nullptr) return nullptr;
  std::vector<OSSL_ALGORITHM>& chosen = offered[operation];
  if (chosen.empty()) {
    for (; next->algorithm_names != nullptr; ++next) {
      if (is_needed(operation, *next)) chosen.push_back(*next);
    }
    chosen.emplace_back();
  }
  return chosen.data();
}

int get_capabilities(void*, const char* capability, OSSL_CALLBACK* callback, void* argument) {
  return ::OSSL_PROVIDER_get_capabilities(standard, capability, callback, argument);
}

int start_provider(const OSSL_CORE_HANDLE*, const OSSL_DISPATCH*, const OSSL_DISPATCH** functions,
                   void** context) {
  static const std::array<OSSL_DISPATCH, 3> ours{
      {{OSSL_FUNC_PROVIDER_QUERY_OPERATION, reinterpret_cast<void (*)()>(query_operation)},
       {OSSL_FUNC_PROVIDER_GET_CAPABILITIES, reinterpret_cast<void (*)()>(get_capabilities)},
       {}}};
  *functions = ours.data();
  *context = ::OSSL_PROVIDER_get0_provider_ctx(standard);
  return 1;
}

Result<> load_provider() {
  ::OPENSSL_init_crypto(
      OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT | OPENSSL_INIT_NO_ADD_ALL_CIPHERS, nullptr);
  OSSL_LIB_CTX* apart = ::OSSL_LIB_CTX_new();
  if (apart != nullptr) standard = ::OSSL_PROVIDER_load(apart, "default");
  if (standard == nullptr || ::OSSL_PROVIDER_add_builtin(nullptr, provider_name, start_provider) != 1 ||
      ::OSSL_PROVIDER_load(nullptr, provider_name) == nullptr) {
    return fail_openssl("cannot start OpenSSL");
  }
  return {};
}

}  // namespace

Result<> start_openssl() {
  static const Result<> outcome = load_provider();
  return outcome;
}

}  // namespace mayfly::proxy

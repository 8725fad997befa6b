// The sandbox's own certificate authority, and the roots that --ca-file names.
#pragma once

#include <openssl/x509.h>

#include <string>
#include <vector>

#include "lib/base/owned.h"
#include "lib/base/result.h"

namespace mayfly::proxy {

using Certificate = Owned<X509, X509_free>;
using Key = Owned<EVP_PKEY, EVP_PKEY_free>;

inline const unsigned char* bytes_of(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

// The message, with OpenSSL's reason for its last error.
Failure fail_openssl(std::string_view message);

// Reads PEM, or one certificate in DER. Anything else in the file, such as a private key, is ignored.
Result<std::vector<Certificate>> read_certificates(const std::string& path);

std::string to_pem(const Certificate& certificate);

Result<Key> make_key();

// Its key is never written to a file. It leaves the proxy only for the proxies of the sandbox's copies.
class CertificateAuthority {
 public:
  static Result<CertificateAuthority> create();

  // The key and the certificate in PEM, and back.
  std::string save() const;
  static Result<CertificateAuthority> load(std::string_view pem);

  const Certificate& certificate() const { return certificate_; }

  // A server's certificate for a canonical name or address.
  Result<Certificate> issue(const std::string& host, const Key& key) const;

 private:
  Key key_;
  Certificate certificate_;
};

}  // namespace mayfly::proxy

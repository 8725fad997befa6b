// Files of root certificates in PEM.
#pragma once

#include <array>
#include <string_view>
#include <vector>

namespace mayfly {

// Where Debian, Red Hat, SUSE and Alpine keep theirs.
inline constexpr std::array system_bundles{"/etc/ssl/certs/ca-certificates.crt",
                                           "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem",
                                           "/etc/ssl/cert.pem"};

inline constexpr std::string_view pem_begin = "-----BEGIN CERTIFICATE-----";
inline constexpr std::string_view pem_end = "-----END CERTIFICATE-----";

// The base64 of each certificate, with its line breaks.
inline std::vector<std::string_view> certificates_in(std::string_view bundle) {
  std::vector<std::string_view> bodies;
  for (std::size_t at = 0; (at = bundle.find(pem_begin, at)) != std::string_view::npos;) {
    const std::size_t start = at + pem_begin.size();
    at = bundle.find('-', start);
    if (at != std::string_view::npos && bundle.substr(at).starts_with(pem_end))
      bodies.push_back(bundle.substr(start, at - start));
  }
  return bodies;
}

}  // namespace mayfly

// TLS: reading a client's hello, and the two sessions of a connection that the proxy terminates.
#pragma once

#include <openssl/ssl.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "proxy/certificates.h"
#include "proxy/rules.h"

namespace mayfly::proxy {

using TlsSession = Owned<SSL, SSL_free>;

struct ClientHello {
  std::string server_name;     // empty if it names none
  bool may_speak_http = true;  // false if it offers ALPN protocols and HTTP/1.x is not among them
};

// OpenSSL is slow to start, so each part is set up when a connection first needs it.
class Tls {
 public:
  // Only a proxy with secrets needs an authority.
  static Result<Tls> create(const std::vector<std::string>& ca_files, bool with_authority);

  // The files and folders that the host's own roots are read from.
  static std::vector<std::string> root_paths();

  // PEM: the authority, and the roots of --ca-file, which sign what the guest sees of relayed hosts.
  std::string guest_roots() const;

  // Empty until the bytes hold a whole hello.
  Result<std::optional<ClientHello>> read_hello(std::string_view bytes);

  // Towards the real host, which must prove its name. The sockets stay their callers'.
  Result<TlsSession> connect(int socket, const Authority& destination);

  // Towards the guest, as that host. `already_read` are the bytes taken from the socket so far.
  // The session reads those alone, until its caller turns it to the socket.
  Result<TlsSession> accept(int socket, const std::string& host, std::string_view already_read);

 private:
  using Context = Owned<SSL_CTX, SSL_CTX_free>;

  Result<SSL_CTX*> server_context();
  Result<SSL_CTX*> client_context();
  Result<X509*> leaf_for(const std::string& host);

  std::vector<Certificate> extra_roots_;
  std::optional<CertificateAuthority> authority_;
  Key leaf_key_;
  std::map<std::string, Certificate> leaves_;
  Context server_;
  Context client_;
};

}  // namespace mayfly::proxy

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
using TlsContext = Owned<SSL_CTX, SSL_CTX_free>;

// TLS 1.2 or later, set up for a Stream.
Result<TlsContext> make_tls_context(const SSL_METHOD* method);

struct ClientHello {
  std::string server_name;     // empty if it names none
  bool may_speak_http = true;  // false if it offers ALPN protocols and HTTP/1.x is not among them
};

// OpenSSL is slow to start, so its contexts and the hosts' certificates are made when first needed.
class Tls {
 public:
  // Only a proxy with secrets or URL rules needs an authority.
  static Result<Tls> create(const std::vector<std::string>& ca_files, bool with_authority);

  // Makes the authority if there is none. Returns its certificate in PEM if it is new, and otherwise nothing.
  Result<std::string> add_authority();

  // For a copy's proxy. The text is empty if there is no authority.
  std::string saved_authority() const { return authority_ ? authority_->save() : ""; }
  Result<> inherit_authority(std::string_view saved);

  // The files and folders of trusted roots that SSL_CERT_FILE and SSL_CERT_DIR name.
  static std::vector<std::string> root_paths();

  // The roots that the guest must trust, in PEM: the sandbox's authority, and those of --ca-file, which the
  // guest needs for the hosts whose TLS passes through untouched.
  std::string guest_roots() const;

  // Empty until the bytes hold a whole hello.
  Result<std::optional<ClientHello>> read_hello(std::string_view bytes);

  // A client session with the real host, which must prove its name. Neither kind of session owns its socket.
  Result<TlsSession> connect(int socket, const Authority& destination);

  // A server session with the guest, posing as `host`. It reads only `already_read`, the bytes taken from the
  // socket so far, until Stream::handshake() switches it to the socket.
  Result<TlsSession> accept(int socket, const std::string& host, std::string_view already_read);

 private:
  Result<SSL_CTX*> server_context();
  Result<SSL_CTX*> client_context();
  Result<X509*> leaf_for(const std::string& host);

  std::vector<Certificate> extra_roots_;
  std::optional<CertificateAuthority> authority_;
  Key leaf_key_;
  std::map<std::string, Certificate> leaves_;
  TlsContext server_;
  TlsContext client_;
};

}  // namespace mayfly::proxy

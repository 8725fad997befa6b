#include "proxy/tls.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>

#include <algorithm>

#include "lib/base/process.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "proxy/decision.h"

namespace mayfly::proxy {
namespace {

// These keep a guest from filling the proxy's memory with an endless hello, or with certificates for many
// names.
constexpr std::size_t max_hello = 32 * KiB;
constexpr std::size_t max_leaves = 256;
constexpr std::string_view http_protocols = "\x08http/1.1\x08http/1.0";

std::optional<std::string_view> hello_extension(SSL* session, unsigned type) {
  const unsigned char* data = nullptr;
  std::size_t size = 0;
  if (::SSL_client_hello_get0_ext(session, type, &data, &size) != 1) return std::nullopt;
  return std::string_view(reinterpret_cast<const char*>(data), size);
}

// RFC 6066, section 3: a list of one name. With more, a guest could show us one name and the server another.
std::optional<std::string> only_server_name(std::string_view extension) {
  const auto length = [](std::size_t size) {
    return std::string{static_cast<char>(size >> 8), static_cast<char>(size)};
  };
  std::string name(extension.substr(std::min<std::size_t>(5, extension.size())));
  if (name.empty() || extension != length(name.size() + 3) + '\0' + length(name.size()) + name)
    return std::nullopt;
  return name;
}

// OpenSSL's ClientHello callback. For read_hello(), which sets the session's app data, it stores the hello
// and suspends the handshake. Any other session goes on.
int on_hello(SSL* session, int*, void*) {
  auto* hello = static_cast<std::optional<ClientHello>*>(SSL_get_app_data(session));
  if (hello == nullptr) return SSL_CLIENT_HELLO_SUCCESS;
  const auto names = hello_extension(session, TLSEXT_TYPE_server_name);
  const auto name = names ? only_server_name(*names) : "";
  if (!name) return SSL_CLIENT_HELLO_ERROR;
  const auto offers = hello_extension(session, TLSEXT_TYPE_application_layer_protocol_negotiation);
  *hello = ClientHello{*name, !offers || offers->find("\x08http/1.") != std::string_view::npos};
  return SSL_CLIENT_HELLO_RETRY;
}

int choose_http(SSL*, const unsigned char** chosen, unsigned char* size, const unsigned char* offers,
                unsigned offers_size, void*) {
  const int found =
      ::SSL_select_next_proto(const_cast<unsigned char**>(chosen), size, bytes_of(http_protocols),
                              http_protocols.size(), offers, offers_size);
  return found == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

int verify_afresh(X509_STORE_CTX* failed) {
  const Owned<X509_STORE_CTX, X509_STORE_CTX_free> check(::X509_STORE_CTX_new());
  if (!check ||
      ::X509_STORE_CTX_init(check.get(), ::X509_STORE_CTX_get0_store(failed),
                            ::X509_STORE_CTX_get0_cert(failed),
                            ::X509_STORE_CTX_get0_untrusted(failed)) != 1 ||
      ::X509_VERIFY_PARAM_set1(::X509_STORE_CTX_get0_param(check.get()),
                               ::X509_STORE_CTX_get0_param(failed)) != 1) {
    return 0;
  }
  const bool trusted = ::X509_verify_cert(check.get()) == 1;
  ::X509_STORE_CTX_set_error(failed, ::X509_STORE_CTX_get_error(check.get()));
  return trusted ? 1 : 0;
}

// Verifies against the hashed folder of roots first, from which OpenSSL loads only the root it needs; parsing
// the whole bundle file takes tens of milliseconds. On the first failure the bundle is loaded, the check is
// repeated, and this callback removes itself.
int verify_before_bundle(X509_STORE_CTX* check, void* argument) {
  if (::X509_verify_cert(check) == 1) return 1;
  auto* context = static_cast<SSL_CTX*>(argument);
  errno = 0;
  ::SSL_CTX_set_default_verify_file(context);
  if (errno != EMFILE && errno != ENFILE) ::SSL_CTX_set_cert_verify_callback(context, nullptr, nullptr);
  ::ERR_clear_error();
  return verify_afresh(check);
}

}  // namespace

Result<TlsContext> make_tls_context(const SSL_METHOD* method) {
  TlsContext context(::SSL_CTX_new(method));
  if (!context || SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION) != 1) {
    return fail_openssl("cannot set up TLS");
  }
  // Many peers close without a close_notify. That is tolerated, because HTTP's framing reveals a cut message.
  ::SSL_CTX_set_options(context.get(),
                        SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET | SSL_OP_IGNORE_UNEXPECTED_EOF);
  SSL_CTX_set_mode(context.get(), SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                                      SSL_MODE_RELEASE_BUFFERS);
  SSL_CTX_set_session_cache_mode(context.get(), SSL_SESS_CACHE_OFF);
  ::SSL_CTX_set_num_tickets(context.get(), 0);
  ::SSL_CTX_set_security_level(context.get(), 2);
  return context;
}

Result<Tls> Tls::create(const std::vector<std::string>& ca_files, bool with_authority) {
  // The host's openssl.cnf must not weaken the proxy, or load modules into it.
  if (::OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT, nullptr) != 1)
    return fail_openssl("cannot start OpenSSL");
  Tls tls;
  for (const auto& path : ca_files) {
    auto roots = read_certificates(path);
    if (!roots) return in_context(fmt::format("--ca-file '{}'", path), roots.error());
    std::ranges::move(*roots, std::back_inserter(tls.extra_roots_));
  }
  if (with_authority) tls.authority_ = TRY(CertificateAuthority::create());
  return tls;
}

std::vector<std::string> Tls::root_paths() {
  std::vector<std::string> paths;
  for (const char* name : {::X509_get_default_cert_file_env(), ::X509_get_default_cert_dir_env()}) {
    const std::string value = environment_variable(name).value_or("");
    for (const auto path : split(value, ':')) paths.emplace_back(path);
  }
  return paths;
}

Result<std::string> Tls::add_authority() {
  if (authority_) return "";
  authority_ = TRY(CertificateAuthority::create());
  return to_pem(authority_->certificate());
}

Result<> Tls::inherit_authority(std::string_view saved) {
  authority_ = TRY(CertificateAuthority::load(saved));
  return {};
}

std::string Tls::guest_roots() const {
  std::string pem = authority_ ? to_pem(authority_->certificate()) : "";
  for (const auto& root : extra_roots_) pem += to_pem(root);
  return pem;
}

Result<SSL_CTX*> Tls::server_context() {
  if (!server_) {
    server_ = TRY(make_tls_context(::TLS_server_method()));
    ::SSL_CTX_set_client_hello_cb(server_.get(), on_hello, nullptr);
    ::SSL_CTX_set_alpn_select_cb(server_.get(), choose_http, nullptr);
  }
  return server_.get();
}

Result<SSL_CTX*> Tls::client_context() {
  if (client_) return client_.get();
  TlsContext context = TRY(make_tls_context(::TLS_client_method()));
  ::SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER, nullptr);
  X509_STORE* store = ::SSL_CTX_get_cert_store(context.get());
  // What the caller names is trusted even if it is an intermediate or the server's own certificate.
  ::X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN);
  for (const auto& root : extra_roots_) ::X509_STORE_add_cert(store, root.get());
  ::SSL_CTX_set_default_verify_dir(context.get());
  ::SSL_CTX_set_cert_verify_callback(context.get(), verify_before_bundle, context.get());
  client_ = std::move(context);
  return client_.get();
}

Result<X509*> Tls::leaf_for(const std::string& host) {
  if (const auto known = leaves_.find(host); known != leaves_.end()) return known->second.get();
  if (!authority_) return fail("the sandbox has no CA");
  if (!leaf_key_) leaf_key_ = TRY(make_key());
  if (leaves_.size() == max_leaves) leaves_.clear();
  Certificate leaf = TRY(authority_->issue(host, leaf_key_));
  return (leaves_[host] = std::move(leaf)).get();
}

Result<std::optional<ClientHello>> Tls::read_hello(std::string_view bytes) {
  const TlsSession session(::SSL_new(TRY(server_context())));
  BIO* input = session ? ::BIO_new_mem_buf(bytes.data(), static_cast<int>(bytes.size())) : nullptr;
  if (input == nullptr) return fail_openssl("cannot start a TLS session");
  BIO_set_mem_eof_return(input, -1);
  ::SSL_set_bio(session.get(), input, ::BIO_new(::BIO_s_null()));
  std::optional<ClientHello> hello;
  SSL_set_app_data(session.get(), &hello);
  ::ERR_clear_error();
  const int status = ::SSL_get_error(session.get(), ::SSL_accept(session.get()));
  if (hello || (status == SSL_ERROR_WANT_READ && bytes.size() <= max_hello)) return hello;
  return deny("not a valid TLS hello of at most " + format_size(max_hello));
}

Result<TlsSession> Tls::connect(int socket, const Authority& destination) {
  const std::string& host = destination.host;
  TlsSession session(::SSL_new(TRY(client_context())));
  SSL* ssl = session.get();
  // SSL_set1_host() takes an address too.
  if (ssl == nullptr || ::SSL_set_fd(ssl, socket) != 1 || ::SSL_set1_host(ssl, host.c_str()) != 1 ||
      ::SSL_set_alpn_protos(ssl, bytes_of(http_protocols), 1 + http_protocols[0]) != 0 ||
      (!Address::parse(host) && SSL_set_tlsext_host_name(ssl, host.c_str()) != 1)) {
    return fail_openssl("cannot start a TLS session");
  }
  ::SSL_set_hostflags(ssl, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
  ::SSL_set_connect_state(ssl);
  return session;
}

Result<TlsSession> Tls::accept(int socket, const std::string& host, std::string_view already_read) {
  X509* leaf = TRY(leaf_for(host));
  TlsSession session(::SSL_new(TRY(server_context())));
  Owned<BIO, BIO_free> input(::BIO_new(::BIO_s_mem()));
  SSL* ssl = session.get();
  if (ssl == nullptr || !input || ::SSL_set_wfd(ssl, socket) != 1 ||
      ::SSL_use_cert_and_key(ssl, leaf, leaf_key_.get(), nullptr, 1) != 1 ||
      ::BIO_write(input.get(), already_read.data(), static_cast<int>(already_read.size())) <= 0) {
    return fail_openssl("cannot start a TLS session");
  }
  ::SSL_set0_rbio(ssl, input.release());
  ::SSL_set_accept_state(ssl);
  return session;
}

}  // namespace mayfly::proxy

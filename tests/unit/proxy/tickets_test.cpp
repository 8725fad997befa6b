#include "proxy/tickets.h"

#include "proxy/algorithms.h"
#include "proxy/tls.h"
#include "tests/unit/checks.h"

namespace mayfly::proxy {
namespace {

using namespace std::chrono_literals;

// A client's session and a server's, joined in memory.
struct Link {
  TlsSession client;
  TlsSession server;

  // Whether it was resumed.
  bool shake_hands() const {
    ::SSL_connect(client.get());
    ::SSL_accept(server.get());
    REQUIRE(::SSL_connect(client.get()) == 1);
    REQUIRE(::SSL_accept(server.get()) == 1);
    return ::SSL_session_reused(client.get()) == 1;
  }

  void receive_tickets() const {
    char byte = 0;
    REQUIRE(::SSL_get_error(client.get(), ::SSL_read(client.get(), &byte, 1)) == SSL_ERROR_WANT_READ);
  }
};

class Peers {
 public:
  Peers() {
    must(start_openssl());
    client_.reset(::SSL_CTX_new(::TLS_client_method()));
    server_.reset(::SSL_CTX_new(::TLS_server_method()));
    Tickets::collect_from(client_.get());
    const Key key = must(make_key());
    const Certificate leaf = must(must(CertificateAuthority::create()).issue("api.test", key));
    REQUIRE(::SSL_CTX_use_cert_and_key(server_.get(), leaf.get(), key.get(), nullptr, 1) == 1);
  }

  Link open_at(Duration time) {
    Link link{TlsSession(::SSL_new(client_.get())), TlsSession(::SSL_new(server_.get()))};
    BIO* near = nullptr;
    BIO* far = nullptr;
    REQUIRE(::BIO_new_bio_pair(&near, 0, &far, 0) == 1);
    ::SSL_set_bio(link.client.get(), near, near);
    ::SSL_set_bio(link.server.get(), far, far);
    tickets_.attach(link.client.get(), "api.test:443", start_ + time);
    return link;
  }

  bool resumes_at(Duration time) {
    const Link link = open_at(time);
    const bool resumed = link.shake_hands();
    link.receive_tickets();
    return resumed;
  }

 private:
  Clock::time_point start_ = Clock::now();
  Tickets tickets_;
  Owned<SSL_CTX, SSL_CTX_free> client_;
  Owned<SSL_CTX, SSL_CTX_free> server_;
};

TEST_CASE_FIXTURE(Peers, "a line of tickets ends five minutes after the certificate that began it") {
  CHECK_FALSE(resumes_at(0min));
  CHECK(resumes_at(2min));
  CHECK(resumes_at(5min - 1ms));
  CHECK_FALSE(resumes_at(5min));
  CHECK(resumes_at(10min - 1ms));
  CHECK_FALSE(resumes_at(10min));
}

TEST_CASE_FIXTURE(Peers, "a late ticket gains no time from a newer handshake that never finished") {
  SUBCASE("from a full handshake") {}
  SUBCASE("from a resumed one") { resumes_at(0min); }
  const Link old = open_at(1min);
  old.shake_hands();
  open_at(6min);
  old.receive_tickets();
  CHECK_FALSE(resumes_at(6min));
}

TEST_CASE_FIXTURE(Peers, "a ticket is offered once") {
  resumes_at(0min);
  CHECK(open_at(1min).shake_hands());
  CHECK_FALSE(open_at(1min).shake_hands());
}

}  // namespace
}  // namespace mayfly::proxy

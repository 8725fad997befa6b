// mayfly-dial: carries one connection of the CLI to a gateway. It is a program of its own so that the CLI,
// which is static and starts for every task, needs neither the host's name services nor TLS, and so that
// those run confined.
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include <csignal>

#include "gateway/connections.h"
#include "gateway/forward.h"
#include "lib/base/process.h"
#include "lib/base/version.h"
#include "proxy/confinement.h"
#include "proxy/stream.h"

namespace mayfly::gateway {
namespace {

using namespace std::chrono_literals;

constexpr Duration connect_timeout = 30s;
constexpr Duration peer_timeout = 60s;

constexpr std::string_view usage =
    "Usage: mayfly-dial http|https HOST:PORT\n\n"
    "Joins the socket on standard input to a gateway. `mayfly --pool URL` starts it. It closes\n"
    "standard output once it has connected, or else says there why it could not.\n";

Result<Fd> connect_to(const addrinfo& address, Deadline deadline) {
  Fd socket = TRY(own(::socket(address.ai_family, SOCK_STREAM | SOCK_NONBLOCK, 0), "no socket"));
  if (::connect(socket.get(), address.ai_addr, address.ai_addrlen) != 0 && errno != EINPROGRESS)
    return fail("{}", errno_text(errno));
  TRY(wait_for(socket.get(), POLLOUT, deadline));
  int error = 0;
  socklen_t size = sizeof error;
  ::getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &size);
  if (error != 0) return fail("{}", errno_text(error));
  const int on = 1;
  ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  probe_when_idle(socket.get(), peer_timeout);
  return socket;
}

Result<Fd> connect_to(const rules::Authority& gateway) {
  const addrinfo hints{.ai_family = AF_UNSPEC, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  const int status =
      ::getaddrinfo(gateway.host.c_str(), std::to_string(gateway.port).c_str(), &hints, &first);
  if (status != 0) return fail("{}", ::gai_strerror(status));
  const Owned<addrinfo, freeaddrinfo> owner(first);
  for (const addrinfo* next = first;; next = next->ai_next) {
    const bool is_last = next->ai_next == nullptr;
    auto socket = connect_to(*next, after(is_last ? connect_timeout : 3s));
    if (socket || is_last) return socket;
  }
}

Result<> start_tls(proxy::Stream& stream, proxy::Tls& tls, const rules::Authority& gateway) {
  proxy::TlsSession session = TRY(tls.connect(stream.fd(), gateway));
  const SSL* state = session.get();
  TRY(stream.start_tls(std::move(session)));
  const auto shaken = stream.finish_handshake(after(connect_timeout));
  if (const long verdict = ::SSL_get_verify_result(state); verdict != X509_V_OK) {
    return fail("its certificate is not trusted ({}); MAYFLY_CA_FILE names a root to trust",
                ::X509_verify_cert_error_string(verdict));
  }
  return shaken;
}

Result<HttpConnection> dial(bool uses_tls, std::string_view place) {
  const rules::Authority gateway = TRY(rules::Authority::split(place));
  // It is read now, because confinement may take away the right to.
  std::vector<std::string> roots;
  if (const auto path = environment_variable("MAYFLY_CA_FILE"); path && uses_tls) {
    if (const auto read = proxy::read_certificates(*path); !read)
      return in_context("MAYFLY_CA_FILE", read.error());
    roots.push_back(*path);
  } else if (const auto usual = environment_variable("SSL_CERT_FILE");
             usual && uses_tls && proxy::read_certificates(*usual)) {
    roots.push_back(*usual);
  }
  proxy::Tls tls = TRY(proxy::Tls::create(roots, false));
  TRY(proxy::confine(proxy::Tls::root_paths()));
  auto stream = std::make_unique<proxy::Stream>(TRY(connect_to(gateway)));
  if (uses_tls) TRY(start_tls(*stream, tls, gateway));
  return HttpConnection(std::move(stream), HttpReader::Kind::responses);
}

int run(std::span<char*> arguments) {
  const std::string_view first = arguments.empty() ? "" : arguments[0];
  if (first == "--version") return write_all(STDOUT_FILENO, "mayfly-dial " MAYFLY_VERSION "\n") ? 0 : 1;
  if (first == "--help") return write_all(STDOUT_FILENO, usage) ? 0 : 1;
  if (arguments.size() != 2 || (first != "http" && first != "https")) {
    (void)write_all(STDERR_FILENO, usage);
    return 2;
  }
  std::signal(SIGPIPE, SIG_IGN);
  auto gateway = dial(first == "https", arguments[1]);
  if (!gateway) {
    (void)write_all(STDOUT_FILENO, gateway.error().message);
    return 1;
  }
  ::close(STDOUT_FILENO);
  HttpConnection caller(std::make_unique<ByteStream>(Fd(STDIN_FILENO)), HttpReader::Kind::requests);
  return relay(caller, *gateway) ? 0 : 1;
}

}  // namespace
}  // namespace mayfly::gateway

int main(int argc, char** argv) { return mayfly::gateway::run({argv + std::min(argc, 1), argv + argc}); }

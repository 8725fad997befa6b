#include "cli/remote/dialing.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include "lib/base/locations.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/base/unix_socket.h"
#include "lib/program/program.h"

namespace mayfly::cli {
namespace {

// A socket, and the mayfly-dial that carries its bytes for as long as it is open.
class CarriedStream final : public ByteStream {
 public:
  CarriedStream(Fd socket, Process carrier) : ByteStream(std::move(socket)), carrier_(std::move(carrier)) {}

 private:
  Process carrier_;
};

// On the loopback no peer can vanish or keep us waiting, so there is no need for mayfly-dial.
Result<std::unique_ptr<ByteStream>> dial_loopback(const rules::Address& address, std::uint16_t port) {
  const sockaddr_storage place = address.with_port(port);
  Fd socket = TRY(own(::socket(place.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0), "cannot create a socket"));
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&place), sizeof place) != 0)
    return fail("{}", errno_text(errno));
  const int on = 1;
  ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  TRY(set_nonblocking(socket.get()));
  return std::make_unique<ByteStream>(std::move(socket));
}

// Only what steers the resolver and the trusted roots: the rest may hold secrets.
std::vector<std::string> small_environment() {
  std::vector<std::string> variables;
  for (const char* name : {"MAYFLY_CA_FILE", "SSL_CERT_FILE", "SSL_CERT_DIR", "RES_OPTIONS", "LOCALDOMAIN"}) {
    if (const auto value = environment_variable(name))
      variables.push_back(fmt::format("{}={}", name, *value));
  }
  return variables;
}

}  // namespace

Result<GatewayUrl> GatewayUrl::parse(std::string_view text) {
  GatewayUrl url{.has_tls = to_lower(text).starts_with("https://")};
  const auto malformed = [] {
    return fail("expected https://HOST[:PORT] or http://HOST[:PORT], with no user or path");
  };
  if (!url.has_tls && !to_lower(text).starts_with("http://")) return malformed();
  text.remove_prefix(text.find("//") + 2);
  if (text.ends_with('/')) text.remove_suffix(1);
  if (text.find_first_of("/@?#") != std::string_view::npos) return malformed();
  url.server = TRY(rules::Authority::split(text));
  url.server.host = TRY(rules::canonical_host(url.server.host));
  if (url.server.port == 0) url.server.port = url.has_tls ? 443 : 80;
  return url;
}

Result<std::unique_ptr<ByteStream>> dial(const GatewayUrl& url) {
  if (!url.has_tls && url.server.host == "127.0.0.1")
    return dial_loopback(rules::Address::from_v4(INADDR_LOOPBACK), url.server.port);
  auto [ours, theirs] = TRY(make_socket_pair());
  Pipe verdict = TRY(make_pipe());
  Process carrier = TRY(Process::spawn({
      .argv = {TRY(installed(TRY(Install::find()).file("mayfly-dial"))), url.has_tls ? "https" : "http",
               url.server.text()},
      .fds = {theirs.get(), verdict.write_end.get(), -1},
      .env = small_environment(),
      .new_session = true,
  }));
  verdict.write_end.reset();
  const std::string complaint = TRY(read_to_end(verdict.read_end.get(), 64 * KiB));
  if (!complaint.empty()) return fail("{}", complaint);
  return std::make_unique<CarriedStream>(std::move(ours), std::move(carrier));
}

}  // namespace mayfly::cli

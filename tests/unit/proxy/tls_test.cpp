#include "proxy/tls.h"

#include <sys/socket.h>

#include <array>

#include "proxy/stream.h"
#include "tests/unit/checks.h"

namespace mayfly::proxy {
namespace {

TEST_CASE("a server that shows the sandbox's own CA is refused") {
  Tls tls = Tls::create({}, true).value();

  std::array<int, 2> ends{};
  REQUIRE(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends.data()) == 0);
  Stream client{Fd(ends[0])};
  Stream server{Fd(ends[1])};
  REQUIRE(client.start_tls(tls.connect(client.fd(), {"api.test", 443})));
  REQUIRE_FALSE(client.handshake().failed);
  std::array<char, 4096> hello{};
  const std::size_t size = server.read(hello).bytes;
  REQUIRE(server.start_tls(tls.accept(server.fd(), "api.test", {hello.data(), size})));
  REQUIRE_FALSE(server.handshake().failed);

  REQUIRE(client.handshake().failed);
  CHECK(Result<>(client.handshake_failure()).error().message.starts_with("its certificate is not trusted"));
}

}  // namespace
}  // namespace mayfly::proxy

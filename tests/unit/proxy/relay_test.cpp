#include "proxy/relay.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <list>

#include "lib/base/units.h"
#include "tests/unit/checks.h"

namespace mayfly::proxy {
namespace {

void set_option(int socket, int level, int name, int value) {
  REQUIRE(::setsockopt(socket, level, name, &value, sizeof value) == 0);
}

// Never too many, even if more arrive meanwhile.
std::size_t bytes_read(int socket) {
  tcp_info info{};
  socklen_t size = sizeof info;
  int unread = 0;
  REQUIRE(::getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size) == 0);
  REQUIRE(::ioctl(socket, FIONREAD, &unread) == 0);
  return info.tcpi_bytes_received - unread;
}

// A TCP connection on loopback.
struct Wire {
  Wire() {
    const Fd listener(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    sockaddr_in place{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    auto* address = reinterpret_cast<sockaddr*>(&place);
    socklen_t size = sizeof place;
    set_option(listener.get(), SOL_SOCKET, SO_RCVBUF, 200 * KiB);
    set_option(listener.get(), SOL_SOCKET, SO_SNDBUF, 200 * KiB);
    REQUIRE(::bind(listener.get(), address, size) == 0);
    REQUIRE(::getsockname(listener.get(), address, &size) == 0);
    REQUIRE(::listen(listener.get(), 1) == 0);
    peer = Stream(Fd(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)));
    REQUIRE(::connect(peer.fd(), address, size) == 0);
    must(set_nonblocking(peer.fd()));
    ours = Stream(Fd(::accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)));
  }

  Stream ours;
  Stream peer;
};

// An endless reply in plain HTTP, to a guest that reads none of it.
struct Download {
  // Returns how many bytes the relay then has in memory.
  std::size_t stall() {
    server.peer.write("HTTP/1.0 200 OK\r\n\r\n");
    const std::string block(64 * KiB, 'x');
    do {
      while (server.peer.write(block).bytes > 0) continue;
      must(relay.advance());
    } while ((relay.waits()[0].events & POLLOUT) == 0);
    return std::max(bytes_read(server.ours.fd()), record.bytes_in) - record.bytes_in;
  }

  Wire guest;
  Wire server;
  Record record;
  HttpExchange exchange{{}};
  Relay relay{guest.ours, server.ours, &exchange, record};
};

}  // namespace

TEST_CASE("what a stalled reader has no room for stays in the kernel") {
  for (int buffer = 100'000; buffer < 200'000; buffer += 10'000) {
    Download download;
    set_option(download.guest.ours.fd(), SOL_SOCKET, SO_SNDBUF, buffer);
    CHECK(download.stall() <= Stream::max_record);
    CHECK(download.record.bytes_in > 100 * KiB);
  }
}

TEST_CASE("sockets that take less than they have room for make the relays hold only so much") {
  std::list<Download> downloads(80);
  std::size_t held = 0;
  for (Download& download : downloads) {
    set_option(download.guest.ours.fd(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, 1);
    held += download.stall();
  }
  CHECK(held > MiB);
  CHECK(held < 4 * MiB + downloads.size() * Stream::max_record);
}

}  // namespace mayfly::proxy

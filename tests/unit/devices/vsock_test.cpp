#include "devices/vsock.h"

#include <sys/socket.h>

#include <cstring>
#include <deque>

#include "lib/base/units.h"
#include "lib/base/unix_socket.h"
#include "tests/unit/checks.h"
#include "tests/unit/devices/driver.h"

namespace mayfly::devices {
namespace {

constexpr std::size_t receive = 0, transmit = 1, events = 2;
constexpr std::uint32_t guest_cid = 3, guest_port = 1024, service_port = 52;
constexpr std::uint16_t request = VIRTIO_VSOCK_OP_REQUEST, response = VIRTIO_VSOCK_OP_RESPONSE,
                        reset = VIRTIO_VSOCK_OP_RST, shutdown = VIRTIO_VSOCK_OP_SHUTDOWN,
                        data = VIRTIO_VSOCK_OP_RW, credit_update = VIRTIO_VSOCK_OP_CREDIT_UPDATE;
constexpr std::uint32_t stops_receiving = VIRTIO_VSOCK_SHUTDOWN_RCV,
                        stops_sending = VIRTIO_VSOCK_SHUTDOWN_SEND;

// The header's fields, which being packed cannot be bound to references.
struct Packet {
  std::uint16_t op = 0;
  std::uint32_t host_port = 0;
  std::uint32_t flags = 0;
  std::string data;
};

// What has come so far, followed by "<end>" if the stream has ended.
std::string read_now(const Fd& socket, std::size_t most = 4096) {
  std::string all;
  for (std::string piece(most, '\0'); all.size() < most;) {
    const ssize_t count = ::recv(socket.get(), piece.data(), most - all.size(), MSG_DONTWAIT);
    if (count < 0 && errno == EAGAIN) break;
    if (count <= 0) return all + "<end>";
    all.append(piece, 0, count);
  }
  return all;
}

struct Guest {
  Guest() {
    driver.start();
    for (int count = 0; count < 8; ++count) driver.submit(receive, split_at(room(4096), count * 8));
    driver.submit(events, {room(4)});
    driver.settle();
  }
  std::unique_ptr<Vsock> make() const {
    return std::make_unique<Vsock>(guest_cid, must(duplicate(listener.get())), path);
  }

  VsockHeader header(std::uint16_t op, std::size_t size = 0, std::uint32_t flags = 0) const {
    return {
        guest_cid, 2,     guest_port, host_port, static_cast<std::uint32_t>(size), VIRTIO_VSOCK_TYPE_STREAM,
        op,        flags, window,     consumed};
  }
  void send(const VsockHeader& head, const std::string& payload = "") {
    REQUIRE(driver.request(transmit, split_at({std::string(bytes_of(head)) + payload}, cut++ % sizeof head)));
  }
  void send(std::uint16_t op, const std::string& payload = "", std::uint32_t flags = 0) {
    send(header(op, payload.size(), flags), payload);
  }

  // The next packet that is more than a credit update; `op` is 0 if there is none.
  Packet next() {
    driver.settle(2);
    while (const auto done = driver.take(receive)) {
      driver.submit(receive, {room(4096)});
      VsockHeader head{};
      std::memcpy(&head, done->room.data(), sizeof head);
      REQUIRE((head.src_cid == 2 && head.dst_cid == guest_cid && done->size == sizeof head + head.len));
      forwarded = head.fwd_cnt;
      if (head.op != credit_update)
        return {head.op, head.src_port, head.flags, done->written().substr(sizeof head)};
      driver.settle(2);
    }
    return {};
  }

  Fd call(const std::string& greeting = "CONNECT 1024\n") {
    Fd socket = must(connect_unix(path));
    must(send_all(socket.get(), greeting));
    return socket;
  }
  void answer(const Fd& socket) {
    const Packet asked = next();
    REQUIRE(asked.op == request);
    host_port = asked.host_port;
    send(response);
    REQUIRE(read_now(socket) == fmt::format("OK {}\n", host_port));
  }
  Fd connect() {
    Fd socket = call();
    answer(socket);
    return socket;
  }

  TempFolder folder;
  std::string path = folder / "v";
  Fd listener = must(listen_unix(path));
  Driver driver{make(), 16 * MiB};
  std::uint32_t host_port = service_port;
  std::uint32_t window = 64 * KiB;
  std::uint32_t consumed = 0;
  std::uint32_t forwarded = 0;
  std::size_t cut = 0;
};

TEST_CASE("vsock: the host connects, even byte by byte, and what follows its greeting is data") {
  Guest guest;
  CHECK(guest.driver.config(0, 8) == bytes_of(std::uint64_t{guest_cid}));
  const Fd host = guest.call("");
  for (const char byte : std::string("connect 1024\r")) {
    must(send_all(host.get(), {&byte, 1}));
    CHECK(guest.next().op == 0);
  }
  must(send_all(host.get(), "\nearly"));
  guest.answer(host);
  CHECK(guest.next().data == "early");
  guest.send(data, "reply");
  CHECK(read_now(host) == "reply");
  CHECK(guest.driver.is_idle());
}

TEST_CASE("vsock: a bad, endless, abandoned or refused greeting closes the socket") {
  Guest guest;
  for (const std::string& bad : {std::string("HELLO\n"), std::string("CONNECT -1\n"),
                                 std::string("CONNECT 4294967296\n"), std::string(99, 'C')}) {
    const Fd host = guest.call(bad);
    CHECK(guest.next().op == 0);
    CHECK(read_now(host) == "<end>");
  }
  guest.call("CONN");
  CHECK(guest.driver.is_idle());
  const Fd host = guest.call();
  guest.host_port = guest.next().host_port;
  guest.send(reset);
  CHECK(read_now(host) == "<end>");

  guest.call();
  guest.host_port = guest.next().host_port;
  guest.send(response);
  CHECK(guest.next().flags == (stops_sending | stops_receiving));
}

TEST_CASE("vsock: the guest reaches a port that the host listens on, and no other") {
  Guest guest;
  guest.send(request);
  CHECK(guest.next().op == reset);
  const Fd service = must(listen_unix(guest.path + "_52"));
  guest.send(request);
  CHECK(guest.next().op == response);
  guest.send(data, "hello");
  CHECK(read_now(Fd(::accept(service.get(), nullptr, nullptr))) == "hello");

  guest.path.clear();
  must(guest.driver.restore(guest.make(), guest.driver.transport().save()));
  guest.driver.settle();
  guest.driver.submit(events, {room(4)});
  guest.send(request);
  CHECK(guest.next().op == reset);
}

TEST_CASE("vsock: a half-close passes each way, and the other direction goes on") {
  Guest guest;
  const Fd host = guest.connect();
  SUBCASE("the host first") {
    ::shutdown(host.get(), SHUT_WR);
    CHECK(guest.next().flags == stops_sending);
    guest.send(data, "reply");
    guest.send(shutdown, "", stops_sending | stops_receiving);
    CHECK(read_now(host) == "reply<end>");
    CHECK(guest.next().op == reset);
  }
  SUBCASE("the guest first") {
    guest.send(shutdown, "", stops_sending);
    CHECK(read_now(host) == "<end>");
    must(send_all(host.get(), "reply"));
    CHECK(guest.next().data == "reply");
    guest.send(data, "after its own end");
    CHECK(guest.next().op == reset);
  }
  CHECK(guest.driver.is_idle());
}

TEST_CASE("vsock: the host sends no more than the guest has credit for") {
  Guest guest;
  guest.window = 10;
  const Fd host = guest.connect();
  must(send_all(host.get(), "0123456789abcdefghij"));
  CHECK(guest.next().data == "0123456789");
  CHECK(guest.driver.is_idle());
  guest.consumed = 1000;  // more than it was sent
  guest.send(credit_update);
  CHECK(guest.next().op == 0);
  guest.consumed = 4;
  guest.send(credit_update);
  CHECK(guest.next().data == "abcd");
}

TEST_CASE("vsock: the counters wrap after 4 GiB, each way") {
  auto [host, ours] = must(make_socket_pair());
  VsockConnection connection(std::move(ours), VsockHeader{.buf_alloc = 8, .fwd_cnt = UINT32_MAX - 2});
  std::string memory(100, '\0');
  const auto next = [&] {
    Buffers buffers;
    buffers.append(memory);
    return connection.next_packet(buffers).value();
  };
  next();
  must(send_all(host.get(), "0123456789"));
  CHECK(std::uint32_t{next().len} == 5);  // three bytes from before the wrap are still in flight

  // A host that has gone takes everything, unread.
  host.reset();
  std::string block(vsock_window, 'x');
  for (std::uint64_t sent = 0; sent < 4 * GiB + vsock_window; sent += block.size()) {
    Buffers payload;
    payload.append(block);
    if (!connection.receive({.op = data}, payload)) FAIL("refused after " << sent);
  }
  CHECK(std::uint32_t{next().fwd_cnt} == vsock_window);
}

TEST_CASE("vsock: 40 MB reach a slow reader intact, on credit that is never asked for") {
  Guest guest;
  const Fd host = guest.connect();
  constexpr std::uint32_t total = 40'000'000, size = 50'000;
  const auto block = [](std::uint32_t offset) { return std::string(size, static_cast<char>(offset / size)); };
  std::uint32_t sent = 0;
  for (std::uint32_t taken = 0; taken < total; taken += size) {
    for (; sent < total && sent + size - guest.forwarded <= vsock_window; sent += size) {
      guest.send(data, block(sent));
      if (sent + size == total) guest.send(shutdown, "", stops_sending | stops_receiving);
    }
    // The socket wakes its writer only when it is nearly empty, so a block may come in parts.
    std::string arrived;
    for (int turn = 0; turn < 4 && arrived.size() < size; ++turn) {
      arrived += read_now(host, size - arrived.size());
      guest.next();
    }
    if (arrived != block(taken)) FAIL("wrong bytes at " << taken);
  }
  CHECK(read_now(host) == "<end>");
}

TEST_CASE("vsock: a guest that ignores its credit is reset, and what was taken still arrives") {
  Guest guest;
  const Fd host = guest.connect();
  const std::string block(64 * KiB, 'x');
  std::size_t accepted = 0;
  for (guest.send(data, block); guest.next().op != reset; guest.send(data, block)) {
    REQUIRE((accepted += block.size()) < 8 * MiB);
  }
  std::string all;
  for (int round = 0; round < 100 && !all.ends_with("<end>"); ++round) {
    all += read_now(host, MiB);
    guest.driver.settle();
  }
  CHECK(all.size() == accepted + std::strlen("<end>"));
}

TEST_CASE("vsock: forged and malformed packets reach nobody") {
  Guest guest;
  const Fd host = guest.connect();
  const auto answer_to = [&](void (*forge)(VsockHeader&)) {
    VsockHeader header = guest.header(data, 4);
    forge(header);
    guest.send(header, "evil");
    return guest.next().op;
  };
  CHECK(answer_to([](VsockHeader& h) { h.src_cid = 4; }) == 0);
  CHECK(answer_to([](VsockHeader& h) { h.dst_cid = 1; }) == 0);
  CHECK(answer_to([](VsockHeader& h) { h.len = UINT32_MAX; }) == 0);
  CHECK(answer_to([](VsockHeader& h) { h.type = VIRTIO_VSOCK_TYPE_SEQPACKET; }) == reset);
  CHECK(answer_to([](VsockHeader& h) { h.src_port = 1; }) == reset);
  CHECK(answer_to([](VsockHeader& h) { h.dst_port = 1, h.op = reset; }) == 0);
  CHECK(guest.driver.request(transmit, {{"short"}}));
  CHECK(read_now(host).empty());
  CHECK(answer_to([](VsockHeader& h) { h.op = 99; }) == reset);
  CHECK(read_now(host) == "<end>");
}

TEST_CASE("vsock: a receive buffer with no room for data breaks the queue, and connections close") {
  Guest guest;
  const Fd host = guest.connect();
  guest.driver.start();
  guest.driver.submit(receive, {room(sizeof(VsockHeader))});
  guest.send(request);
  CHECK(guest.driver.needs_reset());
  CHECK(read_now(host) == "<end>");
  const Fd waiting = guest.call();
  CHECK(guest.driver.is_idle());
}

TEST_CASE("vsock: connections are limited, and a closed one frees its place") {
  Guest guest;
  std::deque<Fd> held;
  while (held.size() < max_vsock_connections) held.push_back(guest.call(""));
  const Fd extra = guest.call();
  guest.driver.settle(32);
  CHECK(read_now(extra) == "<end>");
  const Fd service = must(listen_unix(guest.path + "_52"));
  guest.send(request);
  CHECK(guest.next().op == reset);
  held.clear();
  guest.driver.settle(32);
  for (std::size_t count = 0; count < max_vsock_connections + 10; ++count) {
    guest.connect();
    REQUIRE(guest.next().op == shutdown);
  }
}

TEST_CASE("vsock: a clone is told of the reset, hears nothing until it has acted, and gets new ports") {
  Guest guest;
  const Fd old = guest.connect();
  const std::uint32_t old_port = guest.host_port;
  must(guest.driver.restore(guest.make(), guest.driver.transport().save()));
  guest.driver.settle();
  SUBCASE("saved again before it has acted") {
    must(guest.driver.restore(guest.make(), guest.driver.transport().save()));
  }
  SUBCASE("saved once") {}
  const Fd host = guest.call();
  CHECK(guest.next().op == 0);
  CHECK(guest.driver.is_idle());
  CHECK(guest.driver.take(events).value().written() ==
        bytes_of(std::uint32_t{VIRTIO_VSOCK_EVENT_TRANSPORT_RESET}));
  guest.driver.submit(events, {room(4)});
  guest.answer(host);
  CHECK(guest.host_port == old_port + 1);
  CHECK_FALSE(guest.driver.take(events));
}

}  // namespace
}  // namespace mayfly::devices

#include "devices/net.h"

#include <linux/if_tun.h>

#include "tests/unit/checks.h"
#include "tests/unit/devices/backings.h"
#include "tests/unit/devices/driver.h"

namespace mayfly::devices {
namespace {

constexpr std::size_t receive = 0, transmit = 1;

std::string frame(const std::string& payload, std::uint16_t buffer_count = 0, std::uint8_t flags = 0) {
  return std::string(bytes_of(NetHeader{.flags = flags, .buffer_count = buffer_count})) + payload;
}

struct Guest {
  explicit Guest(std::uint64_t features = Driver::every_feature, std::uint16_t queue_size = 256) {
    driver.start(features, queue_size);
    driver.settle();
  }
  std::unique_ptr<Net> make() {
    auto made =
        std::make_unique<Net>(Net::Options{MacAddress{'m', 'a', 'y', 'f', 'l', 'y'}, 1400}, make_tap(wire));
    net = made.get();
    return made;
  }
  void arrive(const std::string& bytes) {
    must(write_all(wire.get(), bytes));
    driver.settle();
  }
  std::string sent() const {
    std::string bytes(100'000, '\0');
    bytes.resize(std::max<ssize_t>(::recv(wire.get(), bytes.data(), bytes.size(), 0), 0));
    return bytes;
  }
  std::uint64_t failures() { return driver.transport().counters().failures; }

  Fd wire;
  Net* net = nullptr;
  Driver driver{make()};
};

TEST_CASE("net: a frame crosses whole in both directions, split anywhere") {
  Guest guest;
  CHECK(guest.driver.config(0, 6) == "mayfly");
  CHECK(guest.driver.config(10, 2) == bytes_of(std::uint16_t{1400}));
  for (std::size_t at = 0; at <= frame("payload").size(); ++at) {
    CHECK(guest.driver.request(transmit, split_at({frame("payload")}, at), at % 2 == 0));
    CHECK(guest.sent() == frame("payload"));
    guest.arrive(frame("reply"));
    CHECK(guest.driver.request(receive, split_at(room(64), at)).value().written() == frame("reply", 1));
  }
}

TEST_CASE("net: a frame that is too short or too long is dropped") {
  Guest guest;
  const std::uint64_t before = guest.failures();
  guest.driver.submit(receive, {room(70'000)});
  for (const std::string& bad : {std::string("x"), frame(""), frame(std::string(65'554, 'x'))}) {
    CHECK(guest.driver.request(transmit, {{bad}}));
    CHECK(guest.sent().empty());
    guest.arrive(bad);
    CHECK_FALSE(guest.driver.take(receive));
  }
  CHECK(guest.failures() == before + 6);
  guest.arrive(frame(std::string(65'553, 'x')));
  CHECK(guest.driver.take(receive).value().size == sizeof(NetHeader) + 65'553);
}

TEST_CASE("net: with no receive buffers the thread sleeps, and no frame is lost") {
  Guest guest;
  for (int number = 0; number < 100; ++number) guest.arrive(frame(std::to_string(number)));
  CHECK(guest.driver.is_idle());
  for (int number = 0; number < 100; ++number) guest.driver.submit(receive, {room(64)});
  guest.driver.settle();
  for (int number = 0; number < 100; ++number) {
    CHECK(guest.driver.take(receive).value().written() == frame(std::to_string(number), 1));
  }
  CHECK(guest.driver.is_idle());
}

TEST_CASE("net: a large frame waits until there are buffers for all of it") {
  Guest guest;
  const std::string payload(100, 'p');
  guest.arrive(frame(payload));
  CHECK_FALSE(guest.driver.request(receive, {room(50)}));
  CHECK_FALSE(guest.driver.request(receive, {room(50)}));
  std::string got = guest.driver.request(receive, {room(50)}).value().written();
  while (const auto more = guest.driver.take(receive)) got += more->written();
  CHECK(got == frame(payload, 3));
}

TEST_CASE("net: a frame that can never fit is dropped, and the buffers serve the next") {
  for (const std::uint64_t features : {Driver::every_feature, ~net_feature::merged_buffers}) {
    Guest guest(features, 2);
    guest.driver.submit(receive, {room(20)});
    guest.driver.submit(receive, {room(20)});
    guest.arrive(frame(std::string(100, 'x')));
    guest.arrive(frame("small"));
    CHECK(guest.driver.take(receive).value().written() == frame("small", 1));
  }
}

TEST_CASE("net: a receive buffer smaller than the header breaks the queue") {
  Guest guest;
  guest.arrive(frame("x"));
  CHECK_FALSE(guest.driver.request(receive, {room(sizeof(NetHeader) - 1)}));
  CHECK(guest.driver.needs_reset());
  guest.arrive(frame("y"));
  CHECK(guest.driver.is_idle());
}

TEST_CASE("net: offloads follow the accepted features, and are set again on a clone's tap") {
  using namespace net_feature;
  CHECK(tap_offloads(guest_tso4 | guest_tso6 | checksum | host_tso4) == 0);
  CHECK(tap_offloads(guest_checksum) == TUN_F_CSUM);
  CHECK(tap_offloads(guest_checksum | guest_tso6) == (TUN_F_CSUM | TUN_F_TSO6));

  // A socket refuses the tap's ioctl, so each attempt counts as a failure.
  Guest guest(~guest_checksum);
  CHECK(guest.failures() == 1);
  const VirtioState state = guest.driver.transport().save();
  must(guest.driver.restore(guest.make(), state));
  guest.arrive(frame("checked", 0, 2));
  CHECK(guest.driver.request(receive, {room(64)}).value().written() == frame("checked", 1));
  CHECK(guest.failures() == 1);
  guest.driver.start();
  guest.driver.settle();
  CHECK(guest.failures() == 2);
}

TEST_CASE("net: when the tap goes, frames are dropped until another is plugged in") {
  Guest guest;
  guest.wire.reset();
  CHECK(guest.driver.is_idle());
  CHECK(guest.driver.request(transmit, {{frame("lost")}}));
  guest.driver.transport().reconfigure([&] { guest.net->plug(make_tap(guest.wire)); });
  CHECK(guest.driver.request(transmit, {{frame("found")}}));
  CHECK(guest.sent() == frame("found"));
  guest.arrive(frame("reply"));
  CHECK(guest.driver.request(receive, {room(64)}));
}

}  // namespace
}  // namespace mayfly::devices

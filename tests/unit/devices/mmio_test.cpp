#include <linux/virtio_ids.h>

#include "devices/rng.h"
#include "tests/unit/checks.h"
#include "tests/unit/devices/driver.h"

namespace mayfly::devices {
namespace {

constexpr std::uint32_t ram_size = 0x10000;

struct Guest : Driver {
  Guest() : Driver(std::make_unique<Rng>(), ram_size) {}
  std::uint32_t status() { return read(VIRTIO_MMIO_STATUS); }
};

TEST_CASE("the registers describe a modern device") {
  Guest guest;
  CHECK(guest.read(VIRTIO_MMIO_MAGIC_VALUE) == 0x74726976);
  CHECK(guest.read(VIRTIO_MMIO_VERSION) == 2);
  CHECK(guest.read(VIRTIO_MMIO_DEVICE_ID) == VIRTIO_ID_RNG);
  CHECK(guest.offered_features() == (feature_version_1 | feature_event_index | feature_indirect_descriptors));
  CHECK(guest.read(VIRTIO_MMIO_QUEUE_NUM_MAX) == max_queue_size);
  for (const std::uint32_t beyond : {2U, 3U, UINT32_MAX}) {
    guest.write(VIRTIO_MMIO_QUEUE_SEL, beyond);
    guest.write(VIRTIO_MMIO_DEVICE_FEATURES_SEL, beyond);
    CHECK(guest.read(VIRTIO_MMIO_QUEUE_NUM_MAX) == 0);
    CHECK(guest.read(VIRTIO_MMIO_QUEUE_READY) == 0);
    CHECK(guest.read(VIRTIO_MMIO_DEVICE_FEATURES) == 0);
  }
}

TEST_CASE("an access of the wrong width, or past the configuration, reads zeros and writes nothing") {
  Guest guest;
  guest.start();
  for (const std::size_t width : {1, 2, 8}) {
    std::string data(width, '?');
    guest.transport().read(VIRTIO_MMIO_MAGIC_VALUE, data);
    CHECK(data == std::string(width, '\0'));
    CHECK(guest.config(0xeff, width) == data);
    guest.transport().write(VIRTIO_MMIO_STATUS, data);
    CHECK(guest.status() == Driver::live);
  }
}

TEST_CASE("the status moves only in the specified order") {
  Guest guest;
  for (const std::uint32_t early : {Driver::live, Driver::setting_up, 0x40U}) {
    guest.write(VIRTIO_MMIO_STATUS, early);
    CHECK(guest.status() == 0);
  }
  guest.start();
  guest.write(VIRTIO_MMIO_STATUS, Driver::setting_up);
  CHECK(guest.status() == Driver::live);
  guest.write(VIRTIO_MMIO_STATUS, Driver::live | VIRTIO_CONFIG_S_FAILED);
  guest.write(VIRTIO_MMIO_STATUS, Driver::live);
  CHECK_FALSE(guest.request(0, {room(1)}));
}

TEST_CASE("a legacy driver, or a feature that was not offered, is refused") {
  Guest guest;
  for (const std::uint64_t features : {feature_event_index, feature_version_1 | 1, feature_version_1 * 5}) {
    guest.negotiate(features);
    CHECK(guest.status() == Driver::negotiating);
  }
}

TEST_CASE("nothing is served before DRIVER_OK, and what waited is served after it") {
  Guest guest;
  guest.negotiate(feature_version_1);
  guest.set_up_queues(8);
  CHECK_FALSE(guest.request(0, {room(1)}));
  guest.write(VIRTIO_MMIO_STATUS, Driver::live);
  guest.settle();
  CHECK(guest.take(0));
}

TEST_CASE("a queue of a bad size, out of line or not wholly in RAM is never started") {
  const std::pair<std::uint64_t, std::uint32_t> faults[] = {
      {VIRTIO_MMIO_QUEUE_NUM, 0},
      {VIRTIO_MMIO_QUEUE_NUM, 3},
      {VIRTIO_MMIO_QUEUE_NUM, 512},
      {VIRTIO_MMIO_QUEUE_NUM, 0x10008},
      {VIRTIO_MMIO_QUEUE_DESC_LOW, 8},
      {VIRTIO_MMIO_QUEUE_AVAIL_LOW, 0x1001},
      {VIRTIO_MMIO_QUEUE_USED_LOW, 0x1402},
      {VIRTIO_MMIO_QUEUE_DESC_LOW, ram_size - 7 * 16},
      {VIRTIO_MMIO_QUEUE_AVAIL_LOW, ram_size - 20},  // only the event index is outside
      {VIRTIO_MMIO_QUEUE_USED_LOW, ram_size - 68},
      {VIRTIO_MMIO_QUEUE_DESC_HIGH, 1},
      {VIRTIO_MMIO_QUEUE_AVAIL_HIGH, UINT32_MAX},
      {VIRTIO_MMIO_QUEUE_USED_HIGH, 1},
  };
  Guest guest;
  for (const auto& fault : faults) {
    CAPTURE(fault.first);
    guest.negotiate(feature_version_1);
    guest.set_up_queues(8);
    guest.write(fault.first, fault.second);
    guest.write(VIRTIO_MMIO_STATUS, Driver::live);
    CHECK(guest.needs_reset());
    CHECK_FALSE(guest.request(0, {room(1)}));
  }
}

TEST_CASE("a live device's queue and features cannot be changed") {
  Guest guest;
  guest.start();
  const VirtioState before = guest.transport().save();
  for (std::uint64_t offset = VIRTIO_MMIO_QUEUE_NUM; offset < VIRTIO_MMIO_CONFIG; offset += 4) {
    if (offset != VIRTIO_MMIO_STATUS) guest.write(offset, 0xfff0);
  }
  guest.write(VIRTIO_MMIO_DRIVER_FEATURES, 0);
  CHECK(bytes_of(guest.transport().save().registers) == bytes_of(before.registers));
  CHECK(guest.request(0, {room(1)}));
}

TEST_CASE("a reset clears the interrupt and the queues") {
  Guest guest;
  guest.start();
  REQUIRE(guest.request(0, {room(1)}));
  guest.write(VIRTIO_MMIO_STATUS, 0);
  CHECK(guest.read(VIRTIO_MMIO_INTERRUPT_STATUS) == 0);
  CHECK(guest.read(VIRTIO_MMIO_QUEUE_READY) == 0);
  CHECK_FALSE(guest.request(0, {room(1)}));
  CHECK(guest.is_idle());
}

TEST_CASE("a restored device repeats a pending interrupt, and serves a request whose notification was lost") {
  Guest guest;
  guest.start();
  REQUIRE(guest.request(0, {room(1)}));
  guest.submit(0, {room(2)});
  must(guest.restore(std::make_unique<Rng>(), guest.transport().save()));
  CHECK(guest.take_interrupt() == VIRTIO_MMIO_INT_VRING);
  guest.settle();
  CHECK(guest.take(0).value().size == 2);
  CHECK_FALSE(guest.take(0));
}

TEST_CASE("a saved state is checked like a guest's input") {
  Guest guest;
  guest.start();
  const VirtioState good = guest.transport().save();
  const auto is_refused = [&](const char* words, void (*damage)(VirtioState&)) {
    VirtioState state = good;
    damage(state);
    return fails_with(guest.restore(std::make_unique<Rng>(), state), words);
  };
  CHECK(is_refused("another type", [](VirtioState& s) { s.type = VIRTIO_ID_NET; }));
  CHECK(is_refused("features", [](VirtioState& s) { s.registers.driver_features |= 1; }));
  CHECK(is_refused("queue", [](VirtioState& s) { s.registers.queues[0].size = 0; }));
  CHECK(is_refused("queue", [](VirtioState& s) { s.registers.queues[0].used = GuestAddress{ram_size}; }));
  CHECK(is_refused("queue", [](VirtioState& s) { s.registers.queues[0].next_used = 9; }));
  CHECK(is_refused("not valid", [](VirtioState& s) { s.device = "stray"; }));
}

}  // namespace
}  // namespace mayfly::devices

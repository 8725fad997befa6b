// The rings, seen through the simplest devices.
#include <random>

#include "devices/rng.h"
#include "tests/unit/checks.h"
#include "tests/unit/devices/driver.h"

namespace mayfly::devices {
namespace {

constexpr std::uint16_t next = Descriptor::has_next, writable = Descriptor::is_writable,
                        indirect = Descriptor::is_indirect;
constexpr std::size_t ram_size = 32 << 20;
constexpr GuestAddress buffer{0x100000};

struct Guest : Driver {
  Guest() : Driver(std::make_unique<Rng>(), ram_size) { start(); }

  Descriptor table_of(const std::vector<Descriptor>& table, std::uint16_t flags = indirect) {
    std::string bytes;
    for (const Descriptor& descriptor : table) bytes += bytes_of(descriptor);
    return {place(bytes), static_cast<std::uint32_t>(bytes.size()), flags};
  }

  // Nothing was served, the driver was told, the thread sleeps, and a reset brings the device back.
  void check_broken() {
    settle();
    CHECK(needs_reset());
    CHECK(take_interrupt() == VIRTIO_MMIO_INT_CONFIG);
    CHECK_FALSE(take(0));
    CHECK(ram()[static_cast<std::size_t>(buffer)] == 0);
    CHECK(is_idle());
    start();
    CHECK(request(0, {room(8)}).value().size == 8);
  }
};

std::vector<Descriptor> chain_of(std::uint16_t length, std::uint32_t size) {
  std::vector<Descriptor> chain;
  for (std::uint16_t i = 1; i <= length; ++i)
    chain.push_back({GuestAddress{0x200000}, size, writable | next, i});
  chain.back().flags = writable;
  return chain;
}

TEST_CASE("a slice of guest memory is wholly in RAM, on one side of the hole") {
  char byte = 0;  // slices are only compared
  const GuestMemory memory({&byte, mmio_hole_start + 4096});
  const auto has = [&](std::uint64_t start, std::uint64_t size) {
    return memory.slice(GuestAddress{start}, size).has_value();
  };
  CHECK(has(0, mmio_hole_start));
  CHECK(has(mmio_hole_end, 4096));
  CHECK(memory.slice(GuestAddress{mmio_hole_end + 5}, 1)->data() == memory.high().data() + 5);
  CHECK_FALSE(has(mmio_hole_start - 1, 2));
  CHECK_FALSE(has(mmio_hole_end - 1, 2));
  CHECK_FALSE(has(mmio_hole_end, 4097));
  CHECK_FALSE(has(1, UINT64_MAX));
  CHECK_FALSE(has(UINT64_MAX, 2));
}

TEST_CASE("buffers act as one run of bytes however they are split") {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a failure must repeat
  for (int round = 0; round < 200; ++round) {
    std::string memory = "abcdefghijklmnopqrstuvwxyz";
    Buffers buffers;
    for (std::span<char> rest = memory; !rest.empty();) {
      const std::size_t size = std::min<std::size_t>(random() % 5, rest.size());
      buffers.append(rest.first(size));
      rest = rest.subspan(size);
    }
    std::string model = memory.substr(0, random() % 30);
    buffers.truncate(model.size());
    model.erase(0, buffers.skip(random() % 9));
    std::string got(random() % 30, '\0');
    const std::size_t wanted = got.size();
    got.resize(buffers.read(got));
    CHECK(got == model.substr(0, wanted));
    CHECK(buffers.write(std::string(30, '!')) == model.size() - got.size());
    CHECK(std::ranges::count(memory, '!') == model.size() - got.size());
  }
}

TEST_CASE("a malformed chain makes the device ask for a reset") {
  Guest guest;
  const Descriptor good{buffer, 8, writable};
  const auto breaks = [&guest](const std::string& what, const std::vector<Descriptor>& table,
                               std::uint16_t head = 0) {
    INFO(what);
    guest.take_interrupt();
    guest.submit_raw(0, table, head);
    guest.check_broken();
  };
  breaks("a head past the table", {good}, max_queue_size);
  breaks("a link past the table", {{buffer, 8, writable | next, max_queue_size}});
  breaks("a loop", {{buffer, 8, writable | next, 1}, {buffer, 8, writable | next, 0}});
  breaks("a loop of empty buffers", {{buffer, 0, next, 0}});
  breaks("a buffer that ends past RAM", {{GuestAddress{ram_size - 7}, 8, writable}});
  breaks("a buffer whose end wraps", {{GuestAddress{UINT64_MAX - 3}, 8, writable}});
  breaks("a buffer in the MMIO hole", {{GuestAddress{mmio_hole_start}, 8, writable}});
  breaks("readable after writable", {{buffer, 8, writable | next, 1}, {buffer, 8}});
  breaks("over 4 GiB in all", chain_of(200, 24 << 20));
  breaks("an empty indirect table", {guest.table_of({})});
  breaks("a ragged indirect table", {{guest.table_of({good, good}).address, 17, indirect}});
  breaks("an indirect table outside RAM", {{GuestAddress{ram_size - 8}, 16, indirect}});
  breaks("an indirect table with a link", {guest.table_of({good}, indirect | next)});
  breaks("nested indirect tables", {guest.table_of({guest.table_of({good})})});
  breaks("a loop in an indirect table", {guest.table_of({{buffer, 8, writable | next, 0}})});
  breaks("a link out of an indirect table", {guest.table_of({{buffer, 8, writable | next, 1}})});
  breaks("more descriptors than any queue has", {guest.table_of(chain_of(max_queue_size + 1, 1))});
  guest.start(~feature_indirect_descriptors);
  breaks("an indirect table that was not negotiated", {guest.table_of({good})});
}

TEST_CASE("an available index that jumps, or goes back, makes the device ask for a reset") {
  Guest guest;
  for (const std::uint16_t index : std::array<std::uint16_t, 2>{max_queue_size + 1, 0xffff}) {
    guest.start();
    guest.take_interrupt();
    guest.set_word(Driver::available_at(0) + 2, index);
    guest.write(VIRTIO_MMIO_QUEUE_NOTIFY, 0);
    guest.check_broken();
  }
}

TEST_CASE("the longest chain, and a direct one that ends in an indirect table, are served") {
  Guest guest;
  guest.submit_raw(0, chain_of(max_queue_size, 1));
  guest.settle();
  CHECK(guest.take(0).value().size == max_queue_size);
  guest.submit_raw(0, {{buffer, 3, writable | next, 1}, guest.table_of(chain_of(2, 5))});
  guest.settle();
  CHECK(guest.take(0).value().size == 13);
}

TEST_CASE("with EVENT_IDX, no notification or interrupt is lost or added as the indexes wrap") {
  Guest guest;
  VirtioState state = guest.transport().save();
  constexpr std::uint16_t first = 0xfffd;
  state.registers.queues[0].next_available = state.registers.queues[0].next_used = first;
  guest.set_word(Driver::available_at(0) + 2, first);
  must(guest.restore(std::make_unique<Rng>(), state));
  guest.settle();
  const std::uint64_t used_event = Driver::available_at(0) + 4 + 2 * max_queue_size;
  const std::uint64_t available_event = Driver::used_at(0) + 4 + 8 * max_queue_size;
  guest.set_word(used_event, 0xffff);
  for (std::uint16_t index = first; index != 3; ++index) {
    CHECK(guest.word(available_event) == index);
    guest.set_word(Driver::available_at(0) + 2, index + 1);
    guest.write(VIRTIO_MMIO_QUEUE_NOTIFY, 0);
    guest.settle();
    CHECK(guest.word(Driver::used_at(0) + 2) == static_cast<std::uint16_t>(index + 1));
    CHECK(guest.take_interrupt() == (index == 0xffff ? VIRTIO_MMIO_INT_VRING : 0));
  }
}

TEST_CASE("without EVENT_IDX, the driver's flag holds interrupts back") {
  Guest guest;
  guest.start(~feature_event_index, 1);
  for (const std::uint16_t no_interrupt : std::array<std::uint16_t, 3>{0, 1, 0}) {
    guest.set_word(Driver::available_at(0), no_interrupt);
    CHECK(guest.request(0, {room(1)}));
    CHECK(guest.take_interrupt() == (no_interrupt ? 0 : VIRTIO_MMIO_INT_VRING));
  }
}

TEST_CASE("rng: fills what it is given, up to 4 KiB, and a clone gives other bytes") {
  Guest guest;
  const VirtioState state = guest.transport().save();
  const Completion first = guest.request(0, split_at(room(32), 5)).value();
  CHECK(first.size == 32);
  CHECK(std::ranges::count(first.room, '?') < 16);
  must(guest.restore(std::make_unique<Rng>(), state));
  guest.settle();
  const std::string again(&guest.ram()[Driver::buffers_at], 32);  // the same request, served anew
  CHECK(again != first.room);

  const Completion large = guest.request(0, {room(5000)}, true).value();
  CHECK(large.size == 4096);
  CHECK(large.room.substr(4096) == room(904).bytes);
  CHECK(guest.request(0, {{"only readable"}}).value().size == 0);
}

}  // namespace
}  // namespace mayfly::devices

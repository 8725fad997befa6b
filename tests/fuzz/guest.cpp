#include "tests/fuzz/guest.h"

namespace mayfly::fuzz {
namespace {

using namespace devices;

constexpr std::size_t ram_size = 0x10000;
constexpr std::size_t max_piece = 0x2000;
constexpr int max_moves = 100;

void submit(Driver& driver, Input& input) {
  const std::uint8_t queue = input.byte() % 3;
  const bool indirect = input.byte() % 2 != 0;
  const std::size_t cut = input.byte();
  const Piece writable = room(input.take<std::uint16_t>() % max_piece);
  const Piece readable{std::string(input.part().substr(0, max_piece))};
  std::vector<Piece> pieces;
  for (const Piece& whole : {readable, writable}) {
    if (whole.bytes.empty()) continue;
    for (const Piece& half : split_at(whole, cut % whole.bytes.size())) pieces.push_back(half);
  }
  driver.submit(queue, pieces, indirect);
}

void submit_as_is(Driver& driver, Input& input) {
  const std::uint8_t queue = input.byte() % 3;
  const std::uint8_t head = input.byte();
  std::vector<Descriptor> table(input.byte() % 8);
  for (Descriptor& descriptor : table) descriptor = input.take<Descriptor>();
  driver.submit_raw(queue, table, head);
}

// False if the state was refused, which ends a VM. Only a damaged one may be.
bool clone(Driver& driver, const Machine& machine, Input& input, bool& damaged) {
  VirtioState state = driver.transport().save();
  const std::size_t offset = input.byte();
  const auto bits = input.take<char>();
  const std::span<char> bytes =
      offset < sizeof state.registers ? writable_bytes_of(state.registers) : state.device;
  if (!bytes.empty()) bytes[offset % bytes.size()] ^= bits;
  damaged |= bits != 0;
  const bool restored = driver.restore(machine.make_device(), state).has_value();
  EXPECT(restored || damaged);
  return restored;
}

}  // namespace

void drive(const Machine& machine, Input& input) {
  Driver driver(machine.make_device(), ram_size);
  bool damaged = false;
  for (int count = 0; count < max_moves && !input.empty(); ++count) {
    // The top bit holds the device back, so that work piles up.
    const std::uint8_t code = input.byte();
    switch (const int move = (code & 0x7f) % (first_own_move + machine.own_moves)) {
      case start_device: {
        const auto left_out = input.take<std::uint64_t>();
        driver.start(~left_out, static_cast<std::uint16_t>(1 << input.byte() % 9));
        break;
      }
      case submit_chain: submit(driver, input); break;
      case submit_table: submit_as_is(driver, input); break;
      case write_ram: {
        const auto place = driver.ram().subspan(input.take<std::uint16_t>());
        input.part().copy(place.data(), place.size());
        driver.write(VIRTIO_MMIO_QUEUE_NOTIFY, 0);
        break;
      }
      case write_register: {
        const std::uint64_t offset = input.byte() * 4U;
        driver.write(offset, input.take<std::uint32_t>());
        break;
      }
      case read_register: {
        const auto offset = input.take<std::uint16_t>();
        std::vector<char> data(input.byte() % 9);
        driver.transport().read(offset, data);
        break;
      }
      case snapshot:
        if (!clone(driver, machine, input, damaged)) return;
        break;
      default: machine.own_move(move - first_own_move, input, driver);
    }
    if (code < 0x80) driver.settle(2);
  }
}

std::string start(std::uint64_t without_features) { return pack(start_device, without_features) + byte(5); }

std::string chain(int queue, std::string_view readable, std::uint16_t room, bool indirect) {
  return pack(submit_chain) + byte(queue) + pack(indirect) + byte(5) + pack(room) + part(readable);
}

}  // namespace mayfly::fuzz

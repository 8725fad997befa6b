// A guest whose every move an input chooses, for the targets that fuzz a virtio device.
#pragma once

#include <functional>

#include "tests/fuzz/target.h"
#include "tests/unit/devices/driver.h"

namespace mayfly::fuzz {

// A move is one of these bytes and its operands. Higher bytes are the target's own moves.
enum Move : std::uint8_t {
  start_device,    // features to leave out (8 bytes), log2 of the queue size
  submit_chain,    // see chain()
  submit_table,    // queue, head, count, then descriptors as they are
  write_ram,       // address (2 bytes), a part
  write_register,  // offset / 4, value (4 bytes)
  read_register,   // offset (2 bytes), size
  snapshot,        // an offset into the saved registers, and bits to flip there
  first_own_move,
};

struct Machine {
  std::function<std::unique_ptr<devices::VirtioDevice>()> make_device;
  std::function<void(int move, Input& input, devices::Driver& driver)> own_move;
  int own_moves = 0;
};

void drive(const Machine& machine, Input& input);

// For seeds.
std::string start(std::uint64_t without_features = 0);
std::string chain(int queue, std::string_view readable, std::uint16_t room, bool indirect = false);

}  // namespace mayfly::fuzz

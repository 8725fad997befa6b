#include "devices/keyboard.h"

#include <poll.h>

#include <vector>

#include "tests/unit/checks.h"

namespace mayfly::devices {
namespace {

using Bytes = std::vector<std::uint8_t>;

struct Rig {
  Fd interrupt = must(make_event());
  Keyboard keyboard{interrupt.get()};

  void turn_interrupts_on() {
    keyboard.write_command(0x60);
    keyboard.write_data(0x01);
  }

  // As Linux's driver does: one byte for each interrupt.
  Bytes serve_interrupts() {
    Bytes bytes;
    while (wait_for(interrupt.get(), POLLIN, Clock::now())) {
      clear_event(interrupt.get());
      if ((keyboard.read_status() & 1) != 0) bytes.push_back(keyboard.read_data());
    }
    return bytes;
  }
};

TEST_CASE("keys are pressed only for a driver, and all of them or none") {
  Rig rig;
  CHECK(!rig.keyboard.press_ctrl_alt_del());
  rig.turn_interrupts_on();
  CHECK(rig.keyboard.press_ctrl_alt_del());
  CHECK(!rig.keyboard.press_ctrl_alt_del());
  CHECK(rig.serve_interrupts() == Bytes{0x14, 0x11, 0xe0, 0x71, 0xe0, 0xf0, 0x71, 0xf0, 0x11, 0xf0, 0x14});
}

TEST_CASE("a guest that never reads the keyboard's answers loses the later ones") {
  Rig rig;
  rig.turn_interrupts_on();
  for (int i = 0; i < 1000; ++i) rig.keyboard.write_data(0xf4);
  CHECK(rig.serve_interrupts() == Bytes(16, 0xfa));
  CHECK(rig.keyboard.read_data() == 0);
}

TEST_CASE("a restored keyboard delivers what was waiting, unless its size is forged") {
  Rig first, second;
  first.turn_interrupts_on();
  first.keyboard.write_data(0xf2);
  KeyboardState state = first.keyboard.save();
  second.keyboard.restore(state);
  CHECK(second.serve_interrupts() == Bytes{0xfa, 0xab, 0x83});
  state.output_size = 255;
  second.keyboard.restore(state);
  CHECK(second.serve_interrupts().empty());
}

}  // namespace
}  // namespace mayfly::devices

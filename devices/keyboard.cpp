#include "devices/keyboard.h"

#include "lib/base/fd.h"

namespace mayfly::devices {
namespace {

// Bits of the status register, and of the control register.
constexpr std::uint8_t has_output = 0x01, is_unlocked = 0x10;
constexpr std::uint8_t interrupts = 0x01, translates = 0x40;

// Commands for the controller. Those from 0xd1 to 0xd4 have a parameter, and do nothing here.
constexpr std::uint8_t read_control = 0x20, write_control = 0x60, self_test = 0xaa;

// Commands for the keyboard, which acknowledges every other byte and ignores it.
constexpr std::uint8_t identify = 0xf2, reset = 0xff, acknowledged = 0xfa;

}  // namespace

std::uint8_t Keyboard::read_status() {
  const std::lock_guard lock(mutex_);
  return is_unlocked | (state_.output_size > 0 ? has_output : 0);
}

std::uint8_t Keyboard::read_data() {
  const std::lock_guard lock(mutex_);
  if (state_.output_size == 0) return 0;
  const std::uint8_t byte = state_.output[0];
  std::shift_left(state_.output.begin(), state_.output.end(), 1);
  --state_.output_size;
  update_interrupt();
  return byte;
}

void Keyboard::write_command(std::uint8_t command) {
  const std::lock_guard lock(mutex_);
  state_.awaited_parameter = command == write_control || (command >= 0xd1 && command <= 0xd4) ? command : 0;
  if (command == read_control) send({state_.control});
  if (command == self_test) send({0x55});
}

void Keyboard::write_data(std::uint8_t value) {
  const std::lock_guard lock(mutex_);
  if (const std::uint8_t command = std::exchange(state_.awaited_parameter, 0); command != 0) {
    // The translation bit stays off, because keys are always sent in scan code set 2.
    if (command == write_control) state_.control = value & ~translates;
  } else if (value == identify) {
    send({acknowledged, 0xab, 0x83});
  } else if (value == reset) {
    send({acknowledged, 0xaa});
  } else {
    send({acknowledged});
  }
}

bool Keyboard::press_ctrl_alt_del() {
  const std::lock_guard lock(mutex_);
  constexpr std::uint8_t ctrl = 0x14, alt = 0x11, extended = 0xe0, del = 0x71, up = 0xf0;
  return has_driver() && send({ctrl, alt, extended, del, extended, up, del, up, alt, up, ctrl});
}

KeyboardState Keyboard::save() {
  const std::lock_guard lock(mutex_);
  return state_;
}

void Keyboard::restore(const KeyboardState& state) {
  const std::lock_guard lock(mutex_);
  state_ = state;
  // A forged snapshot could otherwise make send() write past the queue.
  if (state_.output_size > state_.output.size()) state_.output_size = 0;
  update_interrupt();
}

// Drops what does not fit, so a guest that never reads the answers cannot overflow the output queue.
bool Keyboard::send(std::initializer_list<std::uint8_t> bytes) {
  if (bytes.size() > state_.output.size() - state_.output_size) return false;
  for (const std::uint8_t byte : bytes) state_.output.at(state_.output_size++) = byte;
  update_interrupt();
  return true;
}

bool Keyboard::has_driver() const { return (state_.control & interrupts) != 0; }

// The driver reads one byte for each interrupt.
void Keyboard::update_interrupt() const {
  if (state_.output_size > 0 && has_driver()) signal_event(interrupt_event_);
}

}  // namespace mayfly::devices

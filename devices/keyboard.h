// An i8042 controller with a keyboard that has three keys: Ctrl, Alt and Delete. Any thread may use it.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <mutex>

namespace mayfly::devices {

// Snapshots store these bytes. All zeros is the state at power-on.
struct KeyboardState {
  std::uint8_t control = 0;
  std::uint8_t awaited_parameter = 0;  // the controller's command that the next byte of data belongs to
  std::uint8_t output_size = 0;
  std::array<std::uint8_t, 16> output{};
};

class Keyboard {
 public:
  explicit Keyboard(int interrupt_event) : interrupt_event_(interrupt_event) {}

  std::uint8_t read_status();
  std::uint8_t read_data();
  void write_command(std::uint8_t command);
  void write_data(std::uint8_t value);

  // False if no driver listens, or if it has not read the earlier keys.
  bool press_ctrl_alt_del();

  KeyboardState save();
  void restore(const KeyboardState& state);

 private:
  bool send(std::initializer_list<std::uint8_t> bytes);
  bool has_driver() const;
  void update_interrupt() const;

  const int interrupt_event_;
  std::mutex mutex_;
  KeyboardState state_;
};

}  // namespace mayfly::devices

// A 16550A UART whose transmitter is always ready. vCPU threads use the registers, and any thread may take
// its output and give it input.
#pragma once

#include <array>
#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>

namespace mayfly::devices {

// Snapshots store these bytes.
struct SerialState {
  std::uint8_t interrupt_enable = 0;
  std::uint8_t fifo_control = 0;
  std::uint8_t line_control = 0x03;  // 8 bits, no parity
  std::uint8_t modem_control = 0x08;
  std::uint8_t scratch = 0;
  std::uint8_t divisor_low = 1;  // 115200 baud
  std::uint8_t divisor_high = 0;
  std::uint8_t transmitter_became_empty = 0;
  std::uint8_t input_size = 0;
  std::array<char, 64> input{};
};

class Serial {
 public:
  static constexpr std::uint16_t register_count = 8;

  // Unread output past this is dropped, so a guest can neither fill the host's memory nor block on a reader.
  static constexpr std::size_t max_output_size = 256 * 1024;

  // Two eventfds. The second rings when there is new output, or new room for input.
  Serial(int interrupt_event, int line_event) : interrupt_event_(interrupt_event), line_event_(line_event) {}

  std::uint8_t read(std::uint16_t offset);
  void write(std::uint16_t offset, std::uint8_t value);

  std::string take_output();
  std::uint64_t dropped_output();

  // Returns how much there was room for.
  std::size_t give_input(std::string_view bytes);

  SerialState save();
  bool restore(const SerialState& state);

 private:
  std::uint8_t read_register(std::uint16_t offset);
  void transmit(char byte);
  std::size_t append_input(std::string_view bytes);
  void consume_input(std::size_t count);
  std::uint8_t modem_status() const;
  std::uint8_t pending_interrupt() const;
  void update_interrupt();
  bool is_listening() const;

  const int interrupt_event_;
  const int line_event_;
  std::mutex mutex_;
  SerialState state_;
  bool is_interrupting_ = false;
  std::string output_;
  std::uint64_t dropped_output_ = 0;
};

}  // namespace mayfly::devices

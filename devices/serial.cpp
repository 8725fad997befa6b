#include "devices/serial.h"

#include <linux/serial_reg.h>

#include "lib/base/fd.h"

namespace mayfly::devices {
namespace {

constexpr std::uint8_t fifos_are_enabled = 0xc0;

}  // namespace

std::uint8_t Serial::read(std::uint16_t offset) {
  const std::lock_guard lock(mutex_);
  const std::uint8_t value = read_register(offset);
  update_interrupt();
  return value;
}

std::uint8_t Serial::read_register(std::uint16_t offset) {
  const bool divisor_is_mapped = (state_.line_control & UART_LCR_DLAB) != 0;
  switch (offset) {
    case UART_RX: {
      if (divisor_is_mapped) return state_.divisor_low;
      if (state_.input_size == 0) return 0;
      const char byte = state_.input[0];
      consume_input(1);
      return byte;
    }
    case UART_IER: return divisor_is_mapped ? state_.divisor_high : state_.interrupt_enable;
    case UART_IIR: {
      const std::uint8_t cause = pending_interrupt();
      if (cause == UART_IIR_THRI) state_.transmitter_became_empty = 0;
      return cause | ((state_.fifo_control & UART_FCR_ENABLE_FIFO) != 0 ? fifos_are_enabled : 0);
    }
    case UART_LCR: return state_.line_control;
    case UART_MCR: return state_.modem_control;
    case UART_LSR: return UART_LSR_TEMT | UART_LSR_THRE | (state_.input_size > 0 ? UART_LSR_DR : 0);
    case UART_MSR: return modem_status();
    default: return state_.scratch;
  }
}

void Serial::write(std::uint16_t offset, std::uint8_t value) {
  const std::lock_guard lock(mutex_);
  const bool divisor_is_mapped = (state_.line_control & UART_LCR_DLAB) != 0;
  if (divisor_is_mapped && offset <= UART_DLM) {
    (offset == UART_DLL ? state_.divisor_low : state_.divisor_high) = value;
    return;
  }
  const bool was_listening = is_listening();
  switch (offset) {
    case UART_TX: transmit(static_cast<char>(value)); break;
    case UART_IER:
      if ((value & ~state_.interrupt_enable & UART_IER_THRI) != 0) state_.transmitter_became_empty = 1;
      state_.interrupt_enable = value & 0x0f;
      break;
    case UART_FCR:
      state_.fifo_control = value & UART_FCR_ENABLE_FIFO;
      if ((value & UART_FCR_CLEAR_RCVR) != 0 && state_.input_size > 0) consume_input(state_.input_size);
      break;
    case UART_LCR: state_.line_control = value; break;
    case UART_MCR: state_.modem_control = value & 0x1f; break;
    case UART_SCR: state_.scratch = value; break;
    default: break;
  }
  if (is_listening() && !was_listening) signal_event(line_event_);
  update_interrupt();
}

// Whether the guest has opened the port. Input given any earlier is lost, because a driver empties the FIFO
// as it sets up. The receive interrupt alone is no proof, since Linux's probe enables every interrupt for a
// moment; only opening the port raises RTS as well.
bool Serial::is_listening() const {
  return (state_.interrupt_enable & UART_IER_RDI) != 0 &&
         (state_.modem_control & (UART_MCR_RTS | UART_MCR_LOOP)) == UART_MCR_RTS;
}

void Serial::transmit(char byte) {
  state_.transmitter_became_empty = 1;
  if ((state_.modem_control & UART_MCR_LOOP) != 0) {
    append_input({&byte, 1});
  } else if (output_.size() < max_output_size) {
    output_ += byte;
    if (output_.size() == 1) signal_event(line_event_);
  } else {
    ++dropped_output_;
  }
}

std::uint8_t Serial::modem_status() const {
  const std::uint8_t control = state_.modem_control;
  if ((control & UART_MCR_LOOP) == 0) return UART_MSR_DCD | UART_MSR_DSR | UART_MSR_CTS;
  const auto wire = [control](int from, int to) { return (control & from) != 0 ? to : 0; };
  return static_cast<std::uint8_t>(wire(UART_MCR_DTR, UART_MSR_DSR) | wire(UART_MCR_RTS, UART_MSR_CTS) |
                                   wire(UART_MCR_OUT1, UART_MSR_RI) | wire(UART_MCR_OUT2, UART_MSR_DCD));
}

std::uint8_t Serial::pending_interrupt() const {
  if ((state_.interrupt_enable & UART_IER_RDI) != 0 && state_.input_size > 0) return UART_IIR_RDI;
  if ((state_.interrupt_enable & UART_IER_THRI) != 0 && state_.transmitter_became_empty != 0) {
    return UART_IIR_THRI;
  }
  return UART_IIR_NO_INT;
}

// The interrupt is edge-triggered, so it is signalled only on the change from none pending to one pending.
void Serial::update_interrupt() {
  const bool was_interrupting = std::exchange(is_interrupting_, pending_interrupt() != UART_IIR_NO_INT);
  if (is_interrupting_ && !was_interrupting) signal_event(interrupt_event_);
}

// Takes only what fits, so a guest that writes in loopback mode cannot overflow the FIFO.
std::size_t Serial::append_input(std::string_view bytes) {
  const std::size_t count =
      bytes.copy(state_.input.data() + state_.input_size, state_.input.size() - state_.input_size);
  state_.input_size += static_cast<std::uint8_t>(count);
  return count;
}

void Serial::consume_input(std::size_t count) {
  std::shift_left(state_.input.begin(), state_.input.end(), static_cast<std::ptrdiff_t>(count));
  state_.input_size -= static_cast<std::uint8_t>(count);
  if (state_.input_size == 0) signal_event(line_event_);
}

std::size_t Serial::give_input(std::string_view bytes) {
  const std::lock_guard lock(mutex_);
  if (!is_listening()) return 0;
  const std::size_t count = append_input(bytes);
  update_interrupt();
  return count;
}

std::string Serial::take_output() {
  const std::lock_guard lock(mutex_);
  return std::exchange(output_, {});
}

std::uint64_t Serial::dropped_output() {
  const std::lock_guard lock(mutex_);
  return dropped_output_;
}

SerialState Serial::save() {
  const std::lock_guard lock(mutex_);
  return state_;
}

bool Serial::restore(const SerialState& state) {
  // A forged snapshot could otherwise make append_input() write past the FIFO.
  if (state.input_size > state.input.size()) return false;
  const std::lock_guard lock(mutex_);
  state_ = state;
  update_interrupt();
  return true;
}

}  // namespace mayfly::devices

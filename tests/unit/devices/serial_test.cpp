#include "devices/serial.h"

#include <linux/serial_reg.h>
#include <unistd.h>

#include "tests/unit/checks.h"

namespace mayfly::devices {
namespace {

struct Port {
  static bool has_rung(const Fd& event) {
    std::uint64_t count = 0;
    return ::read(event.get(), &count, sizeof count) > 0;
  }
  std::string read_all() {
    std::string text;
    while ((serial.read(UART_LSR) & UART_LSR_DR) != 0) text += static_cast<char>(serial.read(UART_RX));
    return text;
  }

  Fd interrupt = must(make_event());
  Fd line = must(make_event());
  Serial serial{interrupt.get(), line.get()};
};

TEST_CASE("serial: answers the probes by which Linux knows a 16550A") {
  Port port;
  Serial& serial = port.serial;
  serial.write(UART_IER, 0xff);
  CHECK(serial.read(UART_IER) == 0x0f);
  serial.write(UART_IER, 0);
  serial.write(UART_MCR, UART_MCR_LOOP | UART_MCR_OUT2 | UART_MCR_RTS);
  CHECK(serial.read(UART_MSR) == (UART_MSR_DCD | UART_MSR_CTS));
  serial.write(UART_TX, 'x');
  CHECK(port.read_all() == "x");
  serial.write(UART_FCR, UART_FCR_ENABLE_FIFO);
  CHECK(serial.read(UART_IIR) == (0xc0 | UART_IIR_NO_INT));
  serial.write(UART_LCR, UART_LCR_DLAB);
  serial.write(UART_DLL, 12);
  CHECK(serial.read(UART_DLL) == 12);
  CHECK(serial.take_output().empty());
}

TEST_CASE("serial: each byte sent interrupts once, and input comes first") {
  Port port;
  port.serial.write(UART_IER, UART_IER_THRI | UART_IER_RDI);
  port.serial.write(UART_MCR, UART_MCR_RTS);
  for (const char byte : {'o', 'k'}) {
    CHECK(Port::has_rung(port.interrupt));
    CHECK(port.serial.read(UART_IIR) == UART_IIR_THRI);
    CHECK(port.serial.read(UART_IIR) == UART_IIR_NO_INT);
    CHECK_FALSE(Port::has_rung(port.interrupt));
    port.serial.write(UART_TX, byte);
  }
  port.serial.give_input("i");
  CHECK(port.serial.read(UART_IIR) == UART_IIR_RDI);
  CHECK(port.serial.take_output() == "ok");
}

TEST_CASE("serial: input waits for the driver, and is bounded by the FIFO") {
  Port port;
  const std::string typed(100, 't');
  CHECK(port.serial.give_input(typed) == 0);
  port.serial.write(UART_IER, 0x0f);  // as Linux's probe does, before it empties the FIFO
  CHECK(port.serial.give_input(typed) == 0);
  port.serial.write(UART_IER, UART_IER_RDI);
  port.serial.write(UART_MCR, UART_MCR_RTS);
  CHECK(Port::has_rung(port.line));
  CHECK(port.serial.give_input(typed) == 64);
  CHECK(port.serial.give_input(typed) == 0);
  CHECK(Port::has_rung(port.interrupt));
  CHECK(port.read_all() == typed.substr(0, 64));
  CHECK(Port::has_rung(port.line));
  port.serial.give_input(typed);
  port.serial.write(UART_FCR, UART_FCR_CLEAR_RCVR);
  CHECK(port.serial.read(UART_RX) == 0);
}

TEST_CASE("serial: output that nobody takes is dropped, and the guest never waits") {
  Port port;
  for (std::size_t count = 0; count < Serial::max_output_size + 5; ++count) port.serial.write(UART_TX, 'x');
  CHECK((port.serial.read(UART_LSR) & UART_LSR_THRE) != 0);
  CHECK(port.serial.dropped_output() == 5);
  CHECK(port.serial.take_output().size() == Serial::max_output_size);
}

TEST_CASE("serial: a clone has every register, the FIFO and the pending interrupt") {
  Port port;
  for (const std::uint8_t mode : std::array<std::uint8_t, 2>{UART_LCR_DLAB, UART_LCR_WLEN7}) {
    port.serial.write(UART_LCR, mode);
    for (const int offset : {UART_TX, UART_IER, UART_FCR, UART_MCR, UART_SCR}) {
      port.serial.write(static_cast<std::uint16_t>(offset), mode == UART_LCR_DLAB ? 9 : 3);
    }
  }
  port.serial.give_input("unread");
  Port clone;
  SerialState state = port.serial.save();
  REQUIRE(clone.serial.restore(state));
  CHECK(Port::has_rung(clone.interrupt));
  CHECK(clone.read_all() == port.read_all());
  for (int pass = 0; pass < 2; ++pass) {
    for (std::uint16_t offset = 0; offset < Serial::register_count; ++offset) {
      CHECK(clone.serial.read(offset) == port.serial.read(offset));
    }
    for (Port* each : {&port, &clone}) each->serial.write(UART_LCR, UART_LCR_DLAB);
  }
  state.input_size = 65;
  CHECK_FALSE(clone.serial.restore(state));
}

}  // namespace
}  // namespace mayfly::devices

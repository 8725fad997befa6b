// Devices as the VMM runs them: vCPUs on some threads, the event loop on another. TSan runs these too.
#include <linux/serial_reg.h>
#include <poll.h>

#include <future>
#include <thread>

#include "devices/serial.h"
#include "tests/unit/checks.h"
#include "tests/unit/devices/backings.h"
#include "tests/unit/devices/driver.h"

namespace mayfly::devices {
namespace {

using namespace std::chrono_literals;

std::jthread serve_on_a_thread(Driver& driver) {
  return std::jthread([&driver](const std::stop_token& stop) {
    const std::stop_callback wake(stop, [&driver] { signal_event(driver.transport().notify_event()); });
    while (!stop.stop_requested()) (void)driver.loop().run_once();
  });
}

// Sleeps until an interrupt, as a guest does: one that is lost ends the test.
Completion await(Driver& driver) {
  for (;;) {
    if (const auto done = driver.take(0)) return *done;
    must(wait_for(driver.transport().interrupt_event(), POLLIN, after(60s)));
    driver.take_interrupt();
  }
}

TEST_CASE("no request is lost between threads, through resets, new disks and saves") {
  const std::string content(512, 'd');
  auto device = std::make_unique<Block>(Block::Options{"disk"}, disk_of(content));
  Block& block = *device;
  Driver driver(std::move(device));
  const std::jthread device_thread = serve_on_a_thread(driver);
  const std::jthread api_thread([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(100us)) {
      driver.transport().reconfigure([&] { block.replace_disk(disk_of(content)); });
      driver.transport().save();
      driver.transport().counters();
    }
  });
  for (int round = 0; round < 10; ++round) {
    driver.start();
    for (int batch = 0; batch < 50; ++batch) {
      for (int i = 0; i <= batch % 4; ++i) driver.submit(0, {{block_header(VIRTIO_BLK_T_IN)}, room(513)});
      for (int i = 0; i <= batch % 4; ++i) REQUIRE(await(driver).written() == content + '\0');
    }
  }
}

TEST_CASE("a slow request stalls no vCPU that notifies or handles an interrupt") {
  struct Slow : VirtioDevice {
    Identity identity() const override { return {.type = 2, .queue_count = 1}; }
    bool serve(std::span<Virtqueue> /*queues*/, std::uint64_t /*features*/) override {
      if (std::exchange(is_first, false)) {
        entered.set_value();
        was_released = released.get_future().wait_for(60s) == std::future_status::ready;
      }
      return false;
    }
    std::promise<void> entered, released;
    bool is_first = true, was_released = false;
  };
  auto device = std::make_unique<Slow>();
  Slow& slow = *device;
  Driver driver(std::move(device));
  driver.start();
  const auto entered = slow.entered.get_future();
  {
    const std::jthread device_thread = serve_on_a_thread(driver);
    entered.wait();
    driver.write(VIRTIO_MMIO_QUEUE_NOTIFY, 0);
    driver.write(VIRTIO_MMIO_INTERRUPT_ACK, driver.read(VIRTIO_MMIO_INTERRUPT_STATUS));
    slow.released.set_value();
  }
  CHECK(slow.was_released);
}

TEST_CASE("serial: bytes echo in order between a vCPU and the line's thread") {
  const Fd interrupt = must(make_event());
  const Fd line = must(make_event());
  Serial serial(interrupt.get(), line.get());
  std::string typed;
  for (int number = 0; number < 1000; ++number) typed += std::to_string(number);

  const std::jthread vcpu([&] {
    serial.write(UART_IER, UART_IER_RDI);
    serial.write(UART_MCR, UART_MCR_RTS);
    for (std::size_t count = 0; count < typed.size() && wait_for(interrupt.get(), POLLIN, after(60s));) {
      clear_event(interrupt.get());
      for (; serial.read(UART_IIR) == UART_IIR_RDI; ++count) serial.write(UART_TX, serial.read(UART_RX));
    }
  });
  std::string echoed;
  for (std::string_view rest = typed; echoed.size() < typed.size(); echoed += serial.take_output()) {
    must(wait_for(line.get(), POLLIN, after(60s)));
    clear_event(line.get());
    rest.remove_prefix(serial.give_input(rest));
  }
  CHECK(echoed == typed);
}

}  // namespace
}  // namespace mayfly::devices

// The virtqueue and virtio-mmio under block, net and rng; and the serial port.
#include <linux/serial_reg.h>
#include <sys/stat.h>
#include <unistd.h>

#include "devices/balloon.h"
#include "devices/net.h"
#include "devices/rng.h"
#include "devices/serial.h"
#include "tests/fuzz/guest.h"
#include "tests/unit/devices/backings.h"

namespace mayfly::fuzz {
namespace {

using namespace devices;

enum Device : std::uint8_t { writable_disk, read_only_disk, net, rng, serial, balloon, device_count };

void run_block(Input& input, bool read_only) {
  const std::string content(8 * 512 + 100, 'd');
  const Disk disk = disk_of(content);
  const auto make = [&] {
    return std::make_unique<Block>(
        Block::Options{.id = "disk", .read_only = read_only, .offers_flush = true, .offers_discard = true},
        Disk{duplicate(disk.file.get()).value(), disk.size});
  };
  drive({.make_device = make}, input);
  const std::string after = read_to_end(disk.file.get(), 2 * content.size()).value();
  EXPECT(after.size() == content.size() && after.ends_with(content.substr(8 * 512)));
  EXPECT(!read_only || after == content);
}

void run_net(Input& input) {
  Fd wire;
  Net* device = nullptr;
  const auto make = [&] {
    auto made = std::make_unique<Net>(Net::Options{MacAddress{6}, 1500}, make_tap(wire));
    device = made.get();
    return made;
  };
  const auto move = [&](int which, Input& operands, Driver& driver) {
    if (which == 0) {
      const std::size_t padding = operands.take<std::uint16_t>();
      const std::string frame = std::string(operands.part()).append(padding, 'f');
      ::send(wire.get(), frame.data(), frame.size(), MSG_NOSIGNAL);
    } else if (which == 1) {
      wire.reset();
    } else {
      driver.transport().reconfigure([&] { device->plug(make_tap(wire)); });
    }
  };
  drive({make, move, 3}, input);
}

void run_serial(Input& input) {
  static const Fd event = make_event().value();
  Serial port(event.get(), event.get());
  while (!input.empty()) {
    const std::uint8_t code = input.byte();
    const std::uint16_t offset = code % Serial::register_count;
    switch (code / Serial::register_count % 5) {
      case 0: port.write(offset, input.byte()); break;
      case 1: port.read(offset); break;
      case 2: port.give_input(input.part()); break;
      case 3: port.take_output(); break;
      default: port.restore(input.take<SerialState>());
    }
    EXPECT(port.restore(port.save()));
  }
}

}  // namespace

void run(Input input) {
  switch (input.byte() % device_count) {
    case writable_disk: return run_block(input, false);
    case read_only_disk: return run_block(input, true);
    case net: return run_net(input);
    case rng: return drive({.make_device = [] { return std::make_unique<Rng>(); }}, input);
    case balloon: return drive({.make_device = [] { return std::make_unique<Balloon>(true); }}, input);
    default: return run_serial(input);
  }
}

std::vector<std::string> seeds() {
  const std::string clone = pack(snapshot) + byte(0) + byte(0);
  const std::string requests =
      chain(0, block_header(VIRTIO_BLK_T_IN, 1), 1025) + clone +
      chain(0, block_header(VIRTIO_BLK_T_OUT, 7) + std::string(512, 'w'), 1, true) +
      chain(0, block_header(VIRTIO_BLK_T_DISCARD) + pack(virtio_blk_discard_write_zeroes{1, 2}), 1) +
      chain(0, block_header(VIRTIO_BLK_T_FLUSH), 1) + chain(0, block_header(VIRTIO_BLK_T_GET_ID), 21);
  const std::string frame = pack(NetHeader{}) + "an Ethernet frame";
  const auto arrival = [&](std::uint16_t padding) { return pack(first_own_move, padding) + part(frame); };
  const std::string traffic = chain(1, frame, 0) + arrival(0) + chain(0, "", 100) + arrival(150) +
                              chain(0, "", 100) + chain(0, "", 100, true) + clone + byte(first_own_move + 2);
  const GuestAddress buffer{Driver::buffers_at};
  const std::string table =
      pack(submit_table) + byte(0) + byte(0) + byte(2) +
      pack(Descriptor{buffer, 16, Descriptor::has_next, 1}, Descriptor{buffer, 513, Descriptor::is_writable});
  const auto set = [](int offset, std::uint32_t value) {
    return pack(write_register) + byte(offset / 4) + pack(value);
  };
  const std::string by_hand =
      set(VIRTIO_MMIO_STATUS, Driver::negotiating) + set(VIRTIO_MMIO_DRIVER_FEATURES_SEL, 1) +
      set(VIRTIO_MMIO_DRIVER_FEATURES, 1) + set(VIRTIO_MMIO_STATUS, Driver::setting_up) +
      set(VIRTIO_MMIO_QUEUE_AVAIL_LOW, Driver::available_at(0)) + set(VIRTIO_MMIO_QUEUE_USED_LOW, 0xf7f8) +
      set(VIRTIO_MMIO_QUEUE_READY, 1) + set(VIRTIO_MMIO_STATUS, Driver::live);
  return {
      pack(writable_disk) + start() + requests,
      pack(writable_disk) + by_hand + table,
      pack(read_only_disk) + start(feature_event_index) + requests + table,
      pack(net) + start() + traffic,
      pack(net) + start(net_feature::merged_buffers | net_feature::guest_checksum) + traffic,
      pack(rng) + start() + chain(0, "", 64) + table + pack(read_register, std::uint16_t{0x100}) + byte(4),
      pack(balloon) + start() + chain(2, "", 200) + clone + chain(2, "", 100, true),
      pack(serial) + byte(UART_IER) + byte(3) + byte(UART_MCR) + byte(UART_MCR_RTS) + byte(16) +
          part("typed") + byte(8) + byte(UART_TX) + "x" + byte(24),
  };
}

}  // namespace mayfly::fuzz

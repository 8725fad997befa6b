#include "vmm/board.h"

#include <unistd.h>

#include "devices/balloon.h"
#include "devices/rng.h"
#include "devices/vsock.h"
#include "lib/base/bytes.h"
#include "lib/base/json.h"
#include "lib/base/random.h"
#include "vmm/layout.h"
#include "vmm/syscalls.h"

namespace mayfly::vmm {
namespace {

constexpr Duration space_timeout = std::chrono::seconds(15);

// The VMM's owner reads this line; docs/vmm.md gives its fields.
void report_failed_drive(const std::string& id, int errnum) {
  (void)write_all(STDERR_FILENO,
                  fmt::format("{{\"failed_drive\":{},\"errno\":{}}}\n", quote_json(id), errnum));
}

constexpr std::uint8_t panicked = 1;  // the one pvpanic event that we offer
constexpr std::uint8_t power_off = 1 << 5 | layout::sleep_type_off << 2;  // ACPI 6.5, section 4.8.3.7

bool is_serial(std::uint16_t port) {
  return port >= layout::serial_port && port < layout::serial_port + devices::Serial::register_count;
}

std::optional<Ending> ending_if_failed(const Result<>& result) {
  if (result) return std::nullopt;
  return Ending{exit_failure, result.error().message};
}

}  // namespace

Result<std::unique_ptr<Board>> Board::create(const Kvm& kvm, devices::GuestMemory memory,
                                             const VmConfig& config, Backings& backings) {
  auto board = std::make_unique<Board>(kvm, memory);
  board->console_ = TRY(Console::create());
  TRY(kvm.connect_interrupt(board->console_->interrupt_event(), layout::serial_irq));
  board->keyboard_interrupt_ = TRY(make_event());
  TRY(kvm.connect_interrupt(board->keyboard_interrupt_.get(), layout::keyboard_irq));
  board->keyboard_ = std::make_unique<devices::Keyboard>(board->keyboard_interrupt_.get());
  board->generation_interrupt_ = TRY(make_event());
  TRY(kvm.connect_interrupt(board->generation_interrupt_.get(), layout::generation_irq));
  TRY(board->add_devices(config, backings));
  return board;
}

Result<> Board::add_devices(const VmConfig& config, Backings& backings) {
  for (const Drive& drive : config.drives) {
    // Writing and flushing can take long, so each writable drive has a thread. The rest share one.
    Worker& worker =
        *TRY(worker_named(drive.is_read_only ? "disks" : fmt::format("disk{}", slots_.size()), disk_thread));
    auto block = std::make_unique<devices::Block>(devices::Block::Options{.id = drive.id,
                                                                          .read_only = drive.is_read_only,
                                                                          .offers_flush = drive.writeback,
                                                                          .space_timeout = space_timeout,
                                                                          .on_failure = report_failed_drive,
                                                                          .rate_limit = drive.rate_limit,
                                                                          .offers_discard = drive.discard},
                                                  std::move(backings.disks[drive.id]));
    blocks_.push_back(block.get());
    TRY(add("block_" + drive.id, std::move(block), worker, drive.path != no_backing));
  }
  if (config.drive_limits.read.limits() || config.drive_limits.write.limits())
    limit_all_drives(config.drive_limits);
  if (config.device_count() == config.drives.size()) return {};

  Worker& worker = *TRY(worker_named("io", io_thread));
  for (const Interface& interface : config.interfaces) {
    auto net = std::make_unique<devices::Net>(interface.options, std::move(backings.taps[interface.id]));
    nets_.push_back(net.get());
    TRY(add("net_" + interface.id, std::move(net), worker, interface.host_dev_name != no_backing));
  }
  if (config.vsock) {
    const std::string& path = config.vsock->uds_path;
    auto vsock = std::make_unique<devices::Vsock>(config.vsock->guest_cid, std::move(backings.vsock.socket),
                                                  path.starts_with(descriptor_prefix) ? "" : path);
    TRY(add("vsock", std::move(vsock), worker, true));
  }
  if (config.entropy) TRY(add("entropy", std::make_unique<devices::Rng>(config.entropy_limit), worker, true));
  if (config.balloon)
    TRY(add("balloon", std::make_unique<devices::Balloon>(config.balloon->free_page_reporting), worker,
            false));
  return {};
}

Result<Board::Worker*> Board::worker_named(const std::string& name, unsigned kind) {
  const auto found = std::ranges::find(workers_, name, &Worker::name);
  if (found != workers_.end()) return &*found;
  Worker& added = workers_.emplace_back(Worker{name, kind});
  added.loop = TRY(EventLoop::create());
  added.wake = TRY(make_event());
  added.watch = TRY(added.loop->watch(added.wake.get(), EPOLLIN | EPOLLET, [](std::uint32_t) {}));
  return &added;
}

// Rate limiters need no timer of their own, and so no further system call: the wait for events has a limit.
Result<> Board::Worker::step() const {
  Deadline next = no_deadline;
  for (devices::VirtioMmio* transport : transports) next = std::min(next, transport->serve_held_requests());
  return loop->run_once(next);
}

Result<> Board::add(std::string name, std::unique_ptr<devices::VirtioDevice> device, Worker& worker,
                    bool is_backed) {
  const std::size_t slot = slots_.size();
  auto transport = TRY(devices::VirtioMmio::create(std::move(device), memory_, *worker.loop));
  TRY(kvm_.connect_interrupt(transport->interrupt_event(), layout::virtio_irq(slot)));
  worker.transports.push_back(transport.get());
  slots_.push_back({std::move(name), std::move(transport)});
  return is_backed ? connect_doorbell(slot) : Result<>();
}

// A doorbell is an ioeventfd: KVM turns the guest's queue notification into an event without leaving the
// kernel. Registering one is slow (an SRCU grace period), so a device has one for all its queues, and none
// until it has a backing. Until then its rare notifications come through write_memory().
Result<> Board::connect_doorbell(std::size_t slot) {
  if (slots_[slot].has_doorbell) return {};
  TRY(kvm_.connect_doorbell(slots_[slot].transport->notify_event(),
                            layout::virtio_address(slot) + devices::queue_notify_offset));
  slots_[slot].has_doorbell = true;
  return {};
}

std::vector<Threads::Work> Board::work() {
  std::vector<Threads::Work> all{
      {"console", console_thread, [this] { return ending_if_failed(console_->step()); }}};
  for (Worker& worker : workers_) {
    all.push_back({worker.name, worker.kind, [&worker] { return ending_if_failed(worker.step()); },
                   [&worker](pid_t) { signal_event(worker.wake.get()); }});
  }
  return all;
}

std::uint8_t Board::read_port(std::uint16_t port) {
  if (is_serial(port)) return console_->serial().read(port - layout::serial_port);
  if (port == layout::panic_port) return panicked;
  if (port == layout::keyboard_port) return keyboard_->read_data();
  if (port == layout::reset_port) return keyboard_->read_status();
  return port == layout::sleep_port ? 0 : 0xff;
}

std::optional<Ending> Board::write_port(std::uint16_t port, std::uint8_t value) {
  if (is_serial(port)) console_->serial().write(port - layout::serial_port, value);
  if (port == layout::reset_port && value == layout::reset_command) return Ending{};
  if (port == layout::reset_port) keyboard_->write_command(value);
  if (port == layout::keyboard_port) keyboard_->write_data(value);
  if (port == layout::sleep_port && value == power_off) return Ending{};
  if (port == layout::panic_port && (value & panicked) != 0)
    return Ending{exit_guest_panic, "the guest's kernel panicked"};
  return std::nullopt;
}

devices::VirtioMmio* Board::transport_at(std::uint64_t address) {
  // The guest picks the address. One below the base wraps to a huge slot, so one check covers both ends.
  const std::uint64_t slot = (address - layout::virtio_base) / layout::virtio_size;
  return slot < slots_.size() ? slots_[slot].transport.get() : nullptr;
}

void Board::read_memory(std::uint64_t address, std::span<char> data) {
  if (auto* transport = transport_at(address)) return transport->read(address % layout::virtio_size, data);
  std::ranges::fill(data, '\xff');
}

void Board::write_memory(std::uint64_t address, std::string_view data) {
  if (auto* transport = transport_at(address)) transport->write(address % layout::virtio_size, data);
}

Result<> Board::replace_disk(std::size_t drive, devices::Disk disk) {
  if (disk.file) TRY(connect_doorbell(drive));
  slots_[drive].transport->reconfigure([&] { blocks_[drive]->replace_disk(std::move(disk)); });
  return {};
}

Result<> Board::plug_tap(std::size_t interface, Fd tap) {
  const std::size_t slot = blocks_.size() + interface;
  if (tap) TRY(connect_doorbell(slot));
  slots_[slot].transport->reconfigure([&] { nets_[interface]->plug(std::move(tap)); });
  return {};
}

void Board::limit_drive(std::size_t drive, const devices::RateLimit& changes) {
  slots_[drive].transport->reconfigure([&] { blocks_[drive]->change_rate_limit(changes); });
}

void Board::limit_interface(std::size_t interface, const devices::RateLimit& rx_changes,
                            const devices::RateLimit& tx_changes) {
  slots_[blocks_.size() + interface].transport->reconfigure(
      [&] { nets_[interface]->change_rate_limits(rx_changes, tx_changes); });
}

void Board::limit_all_drives(const DriveLimits& limits) {
  const auto limiter = [](const devices::RateLimit& limit) {
    return limit.limits() ? std::make_shared<devices::RateLimiter>(limit) : nullptr;
  };
  const devices::Block::SharedLimiters shared{limiter(limits.read), limiter(limits.write)};
  for (std::size_t drive = 0; drive < blocks_.size(); ++drive)
    slots_[drive].transport->reconfigure([&] { blocks_[drive]->share_limiters(shared); });
}

void Board::start_generation(bool announce) {
  random_bytes(layout::id_size).copy(&memory_.low()[layout::generation_id], layout::id_size);
  if (announce) signal_event(generation_interrupt_.get());
}

Result<> Board::flush_drives() const {
  for (const devices::Block* block : blocks_) TRY(block->flush());
  return {};
}

std::vector<snapshot::Change> Board::drive_changes() const {
  std::vector<snapshot::Change> changes;
  for (std::size_t drive = 0; drive < blocks_.size(); ++drive) {
    for (const Range& range : blocks_[drive]->changes().ranges()) changes.push_back({drive + 1, range});
  }
  return changes;
}

void Board::forget_drive_changes() {
  for (devices::Block* block : blocks_) block->changes().clear();
}

Result<BoardState> Board::save() {
  const devices::KeyboardState keyboard = keyboard_->save();
  bytes_of(keyboard).copy(&memory_.low()[layout::keyboard_state], sizeof keyboard);
  BoardState state{.serial = console_->serial().save()};
  for (const Slot& slot : slots_) state.virtio.push_back(slot.transport->save());
  return state;
}

Result<> Board::restore(const BoardState& state) {
  if (state.virtio.size() != slots_.size())
    return fail("the saved devices do not match the saved configuration");
  if (!console_->serial().restore(state.serial)) return fail("the saved serial port is not valid");
  devices::KeyboardState keyboard;
  std::copy_n(&memory_.low()[layout::keyboard_state], sizeof keyboard, writable_bytes_of(keyboard).begin());
  keyboard_->restore(keyboard);
  for (std::size_t slot = 0; slot < slots_.size(); ++slot) {
    const auto restored = slots_[slot].transport->restore(state.virtio[slot]);
    if (!restored) return in_context(slots_[slot].name, restored.error());
  }
  return {};
}

std::string Board::metrics() {
  std::string members = fmt::format(R"("uart":{{"dropped_bytes":{}}})", console_->serial().dropped_output());
  for (const Slot& slot : slots_) {
    const devices::Counters counters = slot.transport->counters();
    members += fmt::format(R"(,"{}":{{"received_bytes":{},"sent_bytes":{},"failures":{}}})", slot.name,
                           counters.received_bytes, counters.sent_bytes, counters.failures);
  }
  return members;
}

}  // namespace mayfly::vmm

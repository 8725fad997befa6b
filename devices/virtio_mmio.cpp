#include "devices/virtio_mmio.h"

#include <linux/virtio_config.h>
#include <linux/virtio_mmio.h>
#include <sys/eventfd.h>

#include <cstring>

namespace mayfly::devices {
namespace {

constexpr std::uint32_t magic = 0x74726976;   // "virt"
constexpr std::uint32_t vendor = 0x594c464d;  // "MFLY"

// Section 3.1.1: a driver goes through these in order.
constexpr std::uint32_t acknowledged = VIRTIO_CONFIG_S_ACKNOWLEDGE;
constexpr std::uint32_t negotiating = acknowledged | VIRTIO_CONFIG_S_DRIVER;
constexpr std::uint32_t setting_up = negotiating | VIRTIO_CONFIG_S_FEATURES_OK;
constexpr std::uint32_t live = setting_up | VIRTIO_CONFIG_S_DRIVER_OK;

template <typename T>
void set_half(T& whole, bool high, std::uint32_t half) {
  const int shift = high ? 32 : 0;
  const std::uint64_t kept = static_cast<std::uint64_t>(whole) & ~(std::uint64_t{UINT32_MAX} << shift);
  whole = static_cast<T>(kept | std::uint64_t{half} << shift);
}

}  // namespace

VirtioMmio::VirtioMmio(std::unique_ptr<VirtioDevice> device, GuestMemory memory)
    : device_(std::move(device)),
      type_(device_->identity().type),
      serves_on_vcpu_(device_->identity().serves_on_vcpu),
      offered_features_(device_->identity().features | feature_version_1 | feature_event_index |
                        feature_indirect_descriptors),
      queues_(device_->identity().queue_count, Virtqueue(memory)) {}

Result<std::unique_ptr<VirtioMmio>> VirtioMmio::create(std::unique_ptr<VirtioDevice> device,
                                                       GuestMemory memory, EventLoop& loop) {
  std::unique_ptr<VirtioMmio> self(new VirtioMmio(std::move(device), memory));
  // The eventfd starts at 1, so that requests waiting in a restored queue are served without a notification.
  // It is watched edge-triggered, so its count never has to be read and cleared.
  self->notify_ = TRY(own(::eventfd(1, EFD_CLOEXEC | EFD_NONBLOCK), "cannot create an eventfd"));
  self->interrupt_ = TRY(make_event());
  const auto serve = [transport = self.get()](auto...) { transport->serve(); };
  self->watch_ = TRY(loop.watch(self->notify_.get(), EPOLLIN | EPOLLET, serve));
  self->device_->loop_ = &loop;
  self->device_->serve_now_ = serve;
  return self;
}

void VirtioMmio::read(std::uint64_t offset, std::span<char> data) {
  std::fill(data.begin(), data.end(), 0);
  std::uint32_t value = 0;
  if (offset == VIRTIO_MMIO_INTERRUPT_STATUS) {
    value = interrupt_status_;
  } else if (const std::lock_guard lock(mutex_); offset < VIRTIO_MMIO_CONFIG) {
    value = read_register(offset);
  } else {
    const std::string config = device_->config_space();
    offset -= VIRTIO_MMIO_CONFIG;
    // A read past the configuration space gives zeros, and never the VMM's memory.
    if (offset < config.size()) config.copy(data.data(), data.size(), offset);
    return;
  }
  if (data.size() == sizeof value) std::memcpy(data.data(), &value, sizeof value);
}

std::uint32_t VirtioMmio::read_register(std::uint64_t offset) const {
  // The guest may select any number, so it is checked before it indexes the queues.
  const bool has_queue = registers_.selected_queue < queues_.size();
  switch (offset) {
    case VIRTIO_MMIO_MAGIC_VALUE: return magic;
    case VIRTIO_MMIO_VERSION: return 2;
    case VIRTIO_MMIO_DEVICE_ID: return type_;
    case VIRTIO_MMIO_VENDOR_ID: return vendor;
    case VIRTIO_MMIO_DEVICE_FEATURES:
      // A larger page number from the guest would shift by 64 bits or more, which is undefined.
      if (registers_.device_features_page > 1) return 0;
      return static_cast<std::uint32_t>(offered_features_ >> (32 * registers_.device_features_page));
    case VIRTIO_MMIO_QUEUE_NUM_MAX: return has_queue ? max_queue_size : 0;
    case VIRTIO_MMIO_QUEUE_READY: return has_queue ? registers_.queues[registers_.selected_queue].ready : 0;
    case VIRTIO_MMIO_STATUS: return registers_.status;
    case VIRTIO_MMIO_SHM_LEN_LOW:
    case VIRTIO_MMIO_SHM_LEN_HIGH: return UINT32_MAX;  // there is no shared memory region
    case VIRTIO_MMIO_CONFIG_GENERATION: return config_generation_;
    default: return 0;
  }
}

void VirtioMmio::write(std::uint64_t offset, std::string_view data) {
  std::uint32_t value = 0;
  // Registers are 32 bits wide (section 4.2.2.2). A narrower write would have us read past `data`.
  if (data.size() != sizeof value) return;
  std::memcpy(&value, data.data(), sizeof value);
  if (offset == queue_notify_offset) {
    serves_on_vcpu_ ? serve() : signal_event(notify_.get());
  } else if (offset == VIRTIO_MMIO_INTERRUPT_ACK) {
    interrupt_status_ &= ~value;
  } else {
    const std::lock_guard lock(mutex_);
    write_register(offset, value);
  }
}

void VirtioMmio::write_register(std::uint64_t offset, std::uint32_t value) {
  switch (offset) {
    case VIRTIO_MMIO_DEVICE_FEATURES_SEL: registers_.device_features_page = value; break;
    case VIRTIO_MMIO_DRIVER_FEATURES_SEL: registers_.driver_features_page = value; break;
    case VIRTIO_MMIO_DRIVER_FEATURES:
      // Stops a guest from changing its features after they have been checked.
      if (registers_.status != negotiating || registers_.driver_features_page > 1) break;
      set_half(registers_.driver_features, registers_.driver_features_page == 1, value);
      break;
    case VIRTIO_MMIO_QUEUE_SEL: registers_.selected_queue = value; break;
    case VIRTIO_MMIO_STATUS: set_status(value); break;
    default: write_queue_register(offset, value);
  }
}

void VirtioMmio::write_queue_register(std::uint64_t offset, std::uint32_t value) {
  // Stops a guest from moving or resizing a queue that is in use, and from indexing past the last queue.
  if (registers_.status != setting_up || registers_.selected_queue >= queues_.size()) return;
  QueueState& queue = registers_.queues[registers_.selected_queue];
  const bool high = offset % 8 != 0;
  switch (offset) {
    case VIRTIO_MMIO_QUEUE_NUM: queue.size = value; break;
    case VIRTIO_MMIO_QUEUE_READY: queue.ready = value & 1; break;
    case VIRTIO_MMIO_QUEUE_DESC_LOW:
    case VIRTIO_MMIO_QUEUE_DESC_HIGH: set_half(queue.descriptors, high, value); break;
    case VIRTIO_MMIO_QUEUE_AVAIL_LOW:
    case VIRTIO_MMIO_QUEUE_AVAIL_HIGH: set_half(queue.available, high, value); break;
    case VIRTIO_MMIO_QUEUE_USED_LOW:
    case VIRTIO_MMIO_QUEUE_USED_HIGH: set_half(queue.used, high, value); break;
    default: break;
  }
}

// Ignores a step out of order, so a guest cannot go live without its features and queues being checked.
void VirtioMmio::set_status(std::uint32_t status) {
  const std::uint32_t old = registers_.status;
  if (status == 0) {
    registers_ = {};
    interrupt_status_ = 0;
    was_reset_ = true;
  } else if ((status & VIRTIO_CONFIG_S_FAILED) != 0) {
    registers_.status |= VIRTIO_CONFIG_S_FAILED;
  } else if ((old == 0 && status == acknowledged) || (old <= acknowledged && status == negotiating) ||
             (old == negotiating && status == setting_up && features_are_acceptable())) {
    registers_.status = status;
  } else if (old == setting_up && status == live) {
    registers_.status = status;
    if (!start_queues()) ask_for_reset();
  }
  if ((old == live) != is_live()) signal_event(notify_.get());
}

bool VirtioMmio::features_are_acceptable() const {
  const std::uint64_t features = registers_.driver_features;
  return (features & feature_version_1) != 0 && (features & ~offered_features_) == 0;
}

bool VirtioMmio::is_live() const { return registers_.status == live; }

bool VirtioMmio::start_queues() {
  for (std::size_t i = 0; i < queues_.size(); ++i) {
    if (!queues_[i].start(registers_.queues[i], registers_.driver_features)) return false;
  }
  return true;
}

void VirtioMmio::ask_for_reset() {
  registers_.status |= VIRTIO_CONFIG_S_NEEDS_RESET;
  ++device_->counters_.failures;
  interrupt(VIRTIO_MMIO_INT_CONFIG);
}

void VirtioMmio::announce_config_change() {
  ++config_generation_;
  if (is_live()) interrupt(VIRTIO_MMIO_INT_CONFIG);
}

void VirtioMmio::interrupt(std::uint32_t cause) {
  interrupt_status_ |= cause;
  signal_event(interrupt_.get());
}

void VirtioMmio::serve() {
  const std::lock_guard lock(mutex_);
  device_->wake_at_ = no_deadline;
  if (std::exchange(was_reset_, false) || !is_live()) device_->stop();
  if (!is_live()) return;

  const bool has_more = device_->serve(queues_, registers_.driver_features);
  bool wants_interrupt = false;
  bool broken = false;
  for (std::size_t i = 0; i < queues_.size(); ++i) {
    wants_interrupt |= queues_[i].publish();
    broken |= queues_[i].broken();
    registers_.queues[i] = queues_[i].state();
  }
  if (wants_interrupt) interrupt(VIRTIO_MMIO_INT_VRING);
  if (broken) ask_for_reset();
  if (broken || has_more) signal_event(notify_.get());
}

Deadline VirtioMmio::serve_held_requests() {
  if (device_->wake_at_.load() != no_deadline && Clock::now() >= device_->wake_at_.load()) serve();
  return device_->wake_at_;
}

void VirtioMmio::reconfigure(const std::function<void()>& change) {
  const std::lock_guard lock(mutex_);
  const std::string before = device_->config_space();
  change();
  if (device_->config_space() != before) announce_config_change();
  signal_event(notify_.get());
}

VirtioState VirtioMmio::save() {
  const std::lock_guard lock(mutex_);
  return {.type = type_,
          .registers = registers_,
          .interrupt_status = interrupt_status_,
          .config_generation = config_generation_,
          .config_space = device_->config_space(),
          .device = was_reset_ ? "" : device_->save()};
}

Result<> VirtioMmio::restore(const VirtioState& state) {
  const std::lock_guard lock(mutex_);
  if (state.type != type_) return fail("the saved device is of another type");
  registers_ = state.registers;
  config_generation_ = state.config_generation;
  if ((registers_.status & VIRTIO_CONFIG_S_FEATURES_OK) != 0 && !features_are_acceptable()) {
    return fail("the saved device has features that this one lacks");
  }
  // No request is in flight when a device is saved, so indexes that differ mean a forged or corrupt snapshot.
  const bool in_step = std::ranges::all_of(
      registers_.queues, [](const QueueState& queue) { return queue.next_available == queue.next_used; });
  if (is_live() && !(in_step && start_queues())) return fail("a saved queue is not valid");
  if (!state.device.empty() && !device_->restore(state.device)) return fail("the saved device is not valid");

  // An interrupt may have been on its way to the interrupt controller when that was saved.
  if (state.interrupt_status != 0) interrupt(state.interrupt_status);
  if (state.config_space != device_->config_space()) announce_config_change();
  return {};
}

Counters VirtioMmio::counters() {
  const std::lock_guard lock(mutex_);
  return device_->counters();
}

}  // namespace mayfly::devices

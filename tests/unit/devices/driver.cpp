#include "tests/unit/devices/driver.h"

#include <unistd.h>

#include <atomic>
#include <cstring>

namespace mayfly::devices {

std::vector<Piece> split_at(const Piece& piece, std::size_t at) {
  return {{piece.bytes.substr(0, at), piece.writable}, {piece.bytes.substr(at), piece.writable}};
}

Driver::Driver(std::unique_ptr<VirtioDevice> device, std::size_t ram_size)
    : ram_(ram_size), loop_(EventLoop::create().value()) {
  attach(std::move(device));
}

void Driver::attach(std::unique_ptr<VirtioDevice> device) {
  transport_ = VirtioMmio::create(std::move(device), GuestMemory(ram_, &written_), *loop_).value();
}

Result<> Driver::restore(std::unique_ptr<VirtioDevice> device, const VirtioState& state) {
  attach(std::move(device));
  return transport_->restore(state);
}

std::uint32_t Driver::read(std::uint64_t offset) {
  std::uint32_t value = 0;
  transport_->read(offset, writable_bytes_of(value));
  return value;
}

void Driver::write(std::uint64_t offset, std::uint32_t value) { transport_->write(offset, bytes_of(value)); }

std::string Driver::config(std::size_t offset, std::size_t size) {
  std::string bytes(size, '?');
  transport_->read(VIRTIO_MMIO_CONFIG + offset, bytes);
  return bytes;
}

std::uint64_t Driver::offered_features() {
  write(VIRTIO_MMIO_DEVICE_FEATURES_SEL, 1);
  const std::uint64_t high = read(VIRTIO_MMIO_DEVICE_FEATURES);
  write(VIRTIO_MMIO_DEVICE_FEATURES_SEL, 0);
  return high << 32 | read(VIRTIO_MMIO_DEVICE_FEATURES);
}

void Driver::negotiate(std::uint64_t features) {
  write(VIRTIO_MMIO_STATUS, 0);
  write(VIRTIO_MMIO_STATUS, VIRTIO_CONFIG_S_ACKNOWLEDGE);
  write(VIRTIO_MMIO_STATUS, negotiating);
  for (const std::uint32_t page : {0, 1}) {
    write(VIRTIO_MMIO_DRIVER_FEATURES_SEL, page);
    write(VIRTIO_MMIO_DRIVER_FEATURES, static_cast<std::uint32_t>(features >> (32 * page)));
  }
  write(VIRTIO_MMIO_STATUS, setting_up);
  uses_event_index_ = (features & feature_event_index) != 0;
}

void Driver::set_up_queues(std::uint16_t size) {
  std::memset(ram_.data(), 0, buffers_at);
  queues_ = {};
  queue_size_ = size;
  for (std::uint32_t queue = 0; queue < queues_.size(); ++queue) {
    write(VIRTIO_MMIO_QUEUE_SEL, queue);
    if (read(VIRTIO_MMIO_QUEUE_NUM_MAX) == 0) break;
    write(VIRTIO_MMIO_QUEUE_NUM, size);
    write(VIRTIO_MMIO_QUEUE_DESC_LOW, static_cast<std::uint32_t>(descriptors_at(queue)));
    write(VIRTIO_MMIO_QUEUE_AVAIL_LOW, static_cast<std::uint32_t>(available_at(queue)));
    write(VIRTIO_MMIO_QUEUE_USED_LOW, static_cast<std::uint32_t>(used_at(queue)));
    write(VIRTIO_MMIO_QUEUE_READY, 1);
  }
  write(VIRTIO_MMIO_QUEUE_SEL, 0);
}

void Driver::start(std::uint64_t wanted, std::uint16_t queue_size) {
  negotiate((wanted | feature_version_1) & offered_features());
  set_up_queues(queue_size);
  write(VIRTIO_MMIO_STATUS, live);
}

void Driver::put(std::uint64_t address, std::string_view bytes) {
  bytes.copy(ram().subspan(address, bytes.size()).data(), bytes.size());
}

GuestAddress Driver::place(std::string_view bytes) {
  if (bytes.size() > ram_.size() - next_buffer_) next_buffer_ = buffers_at;
  put(next_buffer_, bytes);
  return GuestAddress{std::exchange(next_buffer_, next_buffer_ + bytes.size())};
}

std::uint16_t Driver::word(std::uint64_t address) {
  return std::atomic_ref(reinterpret_cast<std::uint16_t&>(ram_[address])).load();
}

void Driver::set_word(std::uint64_t address, std::uint16_t value) {
  std::atomic_ref(reinterpret_cast<std::uint16_t&>(ram_[address])).store(value);
}

std::uint16_t Driver::submit(std::size_t queue, const std::vector<Piece>& pieces, bool indirect) {
  Queue& ours = queues_[queue];
  const std::uint16_t head = ours.next_descriptor;
  std::vector<Descriptor> chain;
  for (const Piece& piece : pieces) {
    const std::size_t next = chain.size() + 1;
    chain.push_back({place(piece.bytes), static_cast<std::uint32_t>(piece.bytes.size()),
                     static_cast<std::uint16_t>((piece.writable ? Descriptor::is_writable : 0) |
                                                (next < pieces.size() ? Descriptor::has_next : 0)),
                     static_cast<std::uint16_t>(indirect ? next : (head + next) % queue_size_)});
  }
  ours.chains[head] = chain;
  if (indirect) {
    const std::string_view table(reinterpret_cast<char*>(chain.data()), chain.size() * sizeof(Descriptor));
    chain = {{place(table), static_cast<std::uint32_t>(table.size()), Descriptor::is_indirect}};
  }
  for (const Descriptor& descriptor : chain) {
    put(descriptors_at(queue) + ours.next_descriptor * sizeof descriptor, bytes_of(descriptor));
    ours.next_descriptor = static_cast<std::uint16_t>((ours.next_descriptor + 1) % queue_size_);
  }
  make_available(queue, head);
  return head;
}

void Driver::submit_raw(std::size_t queue, const std::vector<Descriptor>& table, std::uint16_t head) {
  for (std::size_t i = 0; i < table.size(); ++i) {
    put(descriptors_at(queue) + i * sizeof(Descriptor), bytes_of(table[i]));
  }
  queues_[queue].chains.erase(head);
  make_available(queue, head);
}

// Section 2.7.10 says when to notify.
void Driver::make_available(std::size_t queue, std::uint16_t head) {
  const std::uint16_t index = queues_[queue].next_available++;
  set_word(available_at(queue) + 4 + index % queue_size_ * 2, head);
  set_word(available_at(queue) + 2, queues_[queue].next_available);
  if (!uses_event_index_ || word(used_at(queue) + 4 + queue_size_ * 8) == index) {
    write(VIRTIO_MMIO_QUEUE_NOTIFY, static_cast<std::uint32_t>(queue));
  }
}

std::optional<Completion> Driver::take(std::size_t queue) {
  Queue& ours = queues_[queue];
  set_word(available_at(queue) + 4 + queue_size_ * 2, ours.next_used);  // interrupt for the next one
  if (word(used_at(queue) + 2) == ours.next_used) return std::nullopt;
  std::array<std::uint32_t, 2> entry{};
  std::memcpy(entry.data(), &ram_[used_at(queue) + 4 + ours.next_used++ % queue_size_ * 8], sizeof entry);
  Completion done{static_cast<std::uint16_t>(entry[0]), entry[1]};
  for (const Descriptor& piece : ours.chains[done.head]) {
    if ((piece.flags & Descriptor::is_writable) == 0) continue;
    done.room.append(ram_.data() + static_cast<std::uint64_t>(piece.address), piece.size);
  }
  return done;
}

void Driver::settle(int turns) {
  while (turns-- > 0) (void)loop_->run_once(Clock::now());
}

std::optional<Completion> Driver::request(std::size_t queue, const std::vector<Piece>& pieces,
                                          bool indirect) {
  submit(queue, pieces, indirect);
  settle(2);
  return take(queue);
}

std::uint32_t Driver::take_interrupt() {
  std::uint64_t count = 0;
  if (::read(transport_->interrupt_event(), &count, sizeof count) < 0) return 0;
  const std::uint32_t causes = read(VIRTIO_MMIO_INTERRUPT_STATUS);
  write(VIRTIO_MMIO_INTERRUPT_ACK, causes);
  return causes;
}

// A loop with nothing to do always waits its time out, however busy the machine is.
bool Driver::is_idle() {
  settle();
  const Deadline deadline = after(Duration(20));
  return loop_->run_once(deadline) && Clock::now() >= deadline;
}

}  // namespace mayfly::devices

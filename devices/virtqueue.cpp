#include "devices/virtqueue.h"

#include <atomic>
#include <bit>
#include <cstring>

namespace mayfly::devices {
namespace {

constexpr std::size_t flags_word = 0, index_word = 1, ring_word = 2;
constexpr std::size_t words_per_used_entry = 4;
constexpr std::uint16_t no_interrupt_flag = 1;

std::uint16_t load(std::uint16_t& word) { return std::atomic_ref(word).load(std::memory_order_acquire); }
void store(std::uint16_t& word, std::uint16_t value) {
  std::atomic_ref(word).store(value, std::memory_order_release);
}

std::optional<std::span<std::uint16_t>> ring_at(const GuestMemory& memory, GuestAddress address,
                                                std::size_t words, std::size_t alignment) {
  const auto bytes = memory.slice(address, words * sizeof(std::uint16_t));
  // Refuses a ring that reaches outside guest RAM, or is misaligned, which makes atomic access undefined.
  if (!bytes || static_cast<std::uint64_t>(address) % alignment != 0) return std::nullopt;
  return std::span(reinterpret_cast<std::uint16_t*>(bytes->data()), words);
}

Descriptor read_once(std::span<char> table, std::size_t index) {
  Descriptor copy;
  std::memcpy(&copy, &table[index * sizeof copy], sizeof copy);
  // This barrier forces the use of the copy. Without it the compiler could read a field from guest memory
  // twice, and the guest could change it between the check and the use.
  asm volatile("" : "+m"(copy));
  return copy;
}

}  // namespace

bool Virtqueue::start(const QueueState& state, std::uint64_t features) {
  state_ = state;
  features_ = features;
  published_ = state.next_used;
  broken_ = false;
  descriptors_ = {};
  if (state.ready == 0) return true;
  // A size of zero would divide by zero in pop(), and a huge one would lift the bounds on a device's work.
  if (state.size > max_queue_size || !std::has_single_bit(state.size)) return false;

  const auto descriptors = memory_.slice(state.descriptors, state.size * sizeof(Descriptor));
  const auto available = ring_at(memory_, state.available, ring_word + state.size + 1, 2);
  const auto used = ring_at(memory_, state.used, ring_word + state.size * words_per_used_entry + 1, 4);
  if (!descriptors || !available || !used) return false;
  if (static_cast<std::uint64_t>(state.descriptors) % sizeof(Descriptor) != 0) return false;
  descriptors_ = *descriptors;
  available_ = *available;
  used_ = *used;
  return true;
}

std::uint16_t Virtqueue::watch_available_index() {
  if (descriptors_.empty()) return state_.next_available;
  const std::uint16_t index = load(available_[index_word]);
  // Skips a store that would change nothing, so that the page stays shared between the clones of a snapshot.
  if ((features_ & feature_event_index) == 0 || load(used_.back()) == index) return index;
  store(used_.back(), index);
  memory_.note_write(std::as_bytes(used_));
  // The driver may have added a buffer before it could see that store, and so not have notified.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  return load(available_[index_word]);
}

Chain* Virtqueue::pop() {
  if (descriptors_.empty() || broken_) return nullptr;
  std::uint16_t index = load(available_[index_word]);
  if (index == state_.next_available) index = watch_available_index();
  const auto waiting = static_cast<std::uint16_t>(index - state_.next_available);
  if (waiting == 0) return nullptr;
  // A guest that claims more requests than the ring holds would have us serve old entries again and again.
  if (waiting > state_.size || !gather(load(available_[ring_word + state_.next_available % state_.size]))) {
    broken_ = true;
    return nullptr;
  }
  ++state_.next_available;
  return &chain_;
}

bool Virtqueue::gather(std::uint16_t head) {
  chain_.head = head;
  chain_.readable.clear();
  chain_.writable.clear();
  std::span<char> table = descriptors_;
  bool may_be_indirect = (features_ & feature_indirect_descriptors) != 0;
  bool seen_writable = false;
  // The bound on the length stops a guest that links its descriptors into a cycle from hanging this thread.
  for (std::size_t index = head, length = 0; length < max_queue_size;) {
    // A forged head or `next` would read past the end of the table.
    if (index >= table.size() / sizeof(Descriptor)) return false;
    const Descriptor descriptor = read_once(table, index);
    const bool has_next = (descriptor.flags & Descriptor::has_next) != 0;
    if ((descriptor.flags & Descriptor::is_indirect) != 0) {
      const auto inner = memory_.slice(descriptor.address, descriptor.size);
      // Only one indirect table is followed, or a table that points to itself would loop for ever. It must be
      // whole descriptors in guest RAM, and end the chain (section 2.7.5.3.1).
      if (!may_be_indirect || has_next || !inner || inner->size() % sizeof(Descriptor) != 0) return false;
      may_be_indirect = false;
      table = *inner;
      index = 0;
      continue;
    }
    if (!append(descriptor, seen_writable)) return false;
    if (!has_next) return true;
    index = descriptor.next;
    ++length;
  }
  return false;
}

bool Virtqueue::append(const Descriptor& descriptor, bool& seen_writable) {
  const auto slice = memory_.slice(descriptor.address, descriptor.size);
  const bool writable = (descriptor.flags & Descriptor::is_writable) != 0;
  // Refuses a buffer outside guest RAM, and a readable one after a writable one (section 2.7.4.2).
  if (!slice || (seen_writable && !writable)) return false;
  seen_writable = writable;
  if (writable && writes_buffers_) memory_.note_write(std::as_bytes(*slice));
  (writable ? chain_.writable : chain_.readable).append(*slice);
  // Overlapping buffers could add up to more than the used ring's 32-bit length can hold.
  return chain_.readable.size() + chain_.writable.size() <= UINT32_MAX;
}

void Virtqueue::push(const Chain& chain, std::size_t written) {
  const std::uint32_t entry[] = {chain.head, static_cast<std::uint32_t>(written)};
  std::memcpy(&used_[ring_word + state_.next_used % state_.size * words_per_used_entry], entry, sizeof entry);
  memory_.note_write(std::as_bytes(used_));
  ++state_.next_used;
}

void Virtqueue::undo_pops(std::uint16_t count) {
  // Devices finish chains in order, so both indexes are equal between requests.
  state_.next_available -= count;
  state_.next_used = state_.next_available;
}

bool Virtqueue::publish() {
  const auto count = static_cast<std::uint16_t>(state_.next_used - published_);
  if (count == 0) return false;
  published_ = state_.next_used;
  store(used_[index_word], published_);
  // Whether the driver wants an interrupt must be read after it can see the new index, or an interrupt is
  // lost.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if ((features_ & feature_event_index) == 0) return (load(available_[flags_word]) & no_interrupt_flag) == 0;
  return static_cast<std::uint16_t>(published_ - load(available_.back()) - 1) < count;
}

}  // namespace mayfly::devices

#include "devices/net.h"

#include <linux/if_tun.h>
#include <linux/virtio_ids.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstring>

namespace mayfly::devices {
namespace {

constexpr std::size_t receive_queue = 0, transmit_queue = 1;
// Stops a flood of frames from starving the other devices on this thread.
constexpr int frames_per_turn = 64;

}  // namespace

unsigned tap_offloads(std::uint64_t features) {
  if ((features & net_feature::guest_checksum) == 0) return 0;
  return TUN_F_CSUM | ((features & net_feature::guest_tso4) != 0 ? TUN_F_TSO4 : 0) |
         ((features & net_feature::guest_tso6) != 0 ? TUN_F_TSO6 : 0);
}

VirtioDevice::Identity Net::identity() const {
  using namespace net_feature;
  const std::uint64_t features = checksum | guest_checksum | guest_tso4 | guest_tso6 | host_tso4 | host_tso6 |
                                 merged_buffers | (options_.mac ? mac : 0) | (options_.mtu ? mtu : 0);
  return {.type = VIRTIO_ID_NET, .features = features, .queue_count = 2};
}

std::string Net::config_space() const {
  const struct {
    MacAddress mac;
    std::uint16_t status, queue_pairs, mtu;
  } config{options_.mac.value_or(MacAddress{}), 0, 1, options_.mtu.value_or(0)};
  return std::string(bytes_of(config));
}

bool Net::serve(std::span<Virtqueue> queues, std::uint64_t features) {
  adopt_tap();
  if (const unsigned wanted = tap_offloads(features); tap_ && offloads_ != wanted) {
    if (::ioctl(tap_.get(), TUNSETOFFLOAD, wanted) < 0) ++counters_.failures;
    offloads_ = wanted;
  }
  const bool more_to_send = transmit(queues[transmit_queue]);
  const bool more_to_receive = receive(queues[receive_queue], features);
  // Frames that the guest has no room for wait in the tap, and cost this process nothing.
  (void)watch_.set_events(tap_is_readable_ || frame_size_ != 0 ? 0U : EPOLLIN);
  return more_to_send || more_to_receive;
}

void Net::change_rate_limits(const RateLimit& rx_changes, const RateLimit& tx_changes) {
  rx_.change(rx_changes);
  tx_.change(tx_changes);
}

void Net::stop() {
  frame_size_ = 0;
  (void)watch_.set_events(0);
}

void Net::adopt_tap() {
  if (!next_tap_) return;
  unplug();
  tap_ = *std::exchange(next_tap_, std::nullopt);
  if (!tap_) return;
  auto watch = loop_->watch(tap_.get(), EPOLLIN, [this](std::uint32_t) {
    tap_is_readable_ = true;
    serve_now_();
  });
  if (!watch) return unplug();
  watch_ = *std::move(watch);
  // The buffer is left uninitialised, so that its pages take no memory until large frames arrive.
  if (!frame_) frame_ = std::make_unique_for_overwrite<decltype(frame_)::element_type>();
}

void Net::unplug() {
  watch_.reset();
  tap_.reset();
  offloads_.reset();
  tap_is_readable_ = false;
}

bool Net::transmit(Virtqueue& queue) {
  for (int count = 0; count < frames_per_turn; ++count) {
    Chain* chain = queue.pop();
    if (chain == nullptr) return false;
    const std::size_t size = chain->readable.size();
    if (!admit(tx_, size - std::min(size, sizeof(NetHeader)))) {
      queue.undo_pops(1);
      return false;
    }
    const auto slices = chain->readable.slices();
    // Runt and oversized frames never reach the host's kernel. Forged checksum or segmentation offsets in the
    // header are left to the tap, which checks them against the frame.
    if (tap_ && size > sizeof(NetHeader) && size <= max_frame_size &&
        ::writev(tap_.get(), slices.data(), static_cast<int>(slices.size())) > 0) {
      counters_.sent_bytes += size - sizeof(NetHeader);
    } else {
      ++counters_.failures;
    }
    queue.push(*chain, 0);
  }
  return true;
}

bool Net::receive(Virtqueue& queue, std::uint64_t features) {
  for (int count = 0; count < frames_per_turn; ++count) {
    if (frame_size_ == 0 && !read_frame()) return false;
    if (frame_size_ <= sizeof(NetHeader) || frame_size_ > max_frame_size) {
      ++counters_.failures;
    } else {
      frame_is_admitted_ = frame_is_admitted_ || admit(rx_, frame_size_ - sizeof(NetHeader));
      if (!frame_is_admitted_ || !deliver_frame(queue, features)) return false;
    }
    frame_size_ = 0;
  }
  return true;
}

bool Net::read_frame() {
  if (!tap_is_readable_) return false;
  const ssize_t size = TEMP_FAILURE_RETRY(::read(tap_.get(), frame_->data(), frame_->size()));
  if (size > 0) {
    frame_size_ = size;
    frame_is_admitted_ = false;
    return true;
  }
  tap_is_readable_ = false;
  if (size == 0 || errno != EAGAIN) unplug();  // the interface has been deleted
  return false;
}

// False if the frame must wait for more buffers.
bool Net::deliver_frame(Virtqueue& queue, std::uint64_t features) {
  const std::size_t most_chains = (features & net_feature::merged_buffers) != 0 ? queue.state().size : 1;
  std::string_view rest(frame_->data(), frame_size_);
  NetHeader header{};
  std::memcpy(&header, rest.data(), sizeof header);
  if ((features & net_feature::guest_checksum) == 0) header.flags = 0;

  for (header.buffer_count = 0; !rest.empty() && header.buffer_count < most_chains; ++header.buffer_count) {
    Chain* chain = queue.pop();
    if (chain == nullptr) {
      queue.undo_pops(header.buffer_count);
      return false;
    }
    // Each buffer must hold a header (section 5.1.6.3.1). Tiny ones would split it, or never fit a frame.
    if (chain->writable.size() < sizeof header) {
      queue.mark_broken();
      return false;
    }
    if (header.buffer_count == 0) first_buffer_ = chain->writable;
    const std::size_t written = chain->writable.write(rest);
    rest.remove_prefix(written);
    queue.push(*chain, written);
  }
  if (rest.empty()) {
    first_buffer_.write(bytes_of(header));
    counters_.received_bytes += frame_size_ - sizeof header;
  } else {
    queue.undo_pops(header.buffer_count);  // it can never fit
    ++counters_.failures;
  }
  return true;
}

}  // namespace mayfly::devices

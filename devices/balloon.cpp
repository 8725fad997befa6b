#include "devices/balloon.h"

#include <linux/virtio_balloon.h>
#include <linux/virtio_ids.h>
#include <sys/mman.h>

namespace mayfly::devices {
namespace {

// It comes after the queues for inflating and deflating, which a driver has no reason to use.
constexpr std::size_t reporting_queue = 2;

}  // namespace

// The guest cannot use the pages of a report until it is answered. If its tasks ran meanwhile, they could
// find a small guest out of memory. So the vCPU that reports does the work itself.
VirtioDevice::Identity Balloon::identity() const {
  return {.type = VIRTIO_ID_BALLOON,
          .features = reports_ ? 1U << VIRTIO_BALLOON_F_REPORTING : 0,
          .queue_count = reporting_queue + 1,
          .serves_on_vcpu = true};
}

// One report is a turn's work, since it may cover gigabytes.
bool Balloon::serve(std::span<Virtqueue> queues, std::uint64_t /*features*/) {
  Virtqueue& queue = queues[reporting_queue];
  queue.leave_buffers_unwritten();
  Chain* chain = queue.pop();
  if (chain == nullptr) return false;
  for (const auto& [start, size] : chain->writable.slices()) {
    // The kernel refuses a start inside a page, but would round the size up, past what the guest reported.
    const std::size_t whole = size / page_size * page_size;
    if (::madvise(start, whole, MADV_DONTNEED) == 0) {
      counters_.sent_bytes += whole;
    } else {
      ++counters_.failures;
    }
  }
  queue.push(*chain, 0);
  return true;
}

}  // namespace mayfly::devices

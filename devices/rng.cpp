#include "devices/rng.h"

#include <linux/virtio_ids.h>

#include "lib/base/random.h"

namespace mayfly::devices {
namespace {

// Stops a guest from making the host allocate and generate gigabytes of random bytes with one request.
constexpr std::size_t max_request_size = 4096;

}  // namespace

VirtioDevice::Identity Rng::identity() const {
  return {.type = VIRTIO_ID_RNG, .features = 0, .queue_count = 1};
}

bool Rng::serve(std::span<Virtqueue> queues, std::uint64_t /*features*/) {
  for (int count = 0; count < max_queue_size; ++count) {
    Chain* chain = queues[0].pop();
    if (chain == nullptr) return false;
    const std::size_t size = std::min(chain->writable.size(), max_request_size);
    if (!admit(throttle_, size)) {
      queues[0].undo_pops(1);
      return false;
    }
    chain->writable.write(random_bytes(size));
    counters_.received_bytes += size;
    queues[0].push(*chain, size);
  }
  return true;
}

}  // namespace mayfly::devices

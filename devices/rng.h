// virtio-rng, fed by the host kernel (virtio 1.2, section 5.4).
#pragma once

#include "devices/virtio_device.h"

namespace mayfly::devices {

class Rng final : public VirtioDevice {
 public:
  explicit Rng(const RateLimit& limit = {}) : throttle_(limit) {}

  Identity identity() const override;
  bool serve(std::span<Virtqueue> queues, std::uint64_t features) override;

 private:
  Throttle throttle_;
};

}  // namespace mayfly::devices

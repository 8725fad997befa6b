// virtio-rng, fed by the host kernel (virtio 1.2, section 5.4).
#pragma once

#include "devices/virtio_device.h"

namespace mayfly::devices {

class Rng final : public VirtioDevice {
 public:
  Identity identity() const override;
  bool serve(std::span<Virtqueue> queues, std::uint64_t features) override;
};

}  // namespace mayfly::devices

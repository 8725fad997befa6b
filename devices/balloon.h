// virtio-balloon, for free page reporting alone (virtio 1.2, section 5.5.6.7). Its target size stays 0.
#pragma once

#include "devices/virtio_device.h"

namespace mayfly::devices {

class Balloon final : public VirtioDevice {
 public:
  explicit Balloon(bool reports) : reports_(reports) {}

  Identity identity() const override;
  bool serve(std::span<Virtqueue> queues, std::uint64_t features) override;

 private:
  bool reports_;
};

}  // namespace mayfly::devices

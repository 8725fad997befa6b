// virtio-blk on a file (virtio 1.2, section 5.2). Requests are served whole and in order, so none is
// ever in flight between two calls of serve().
#pragma once

#include "devices/virtio_device.h"
#include "snapshot/memory_file.h"

namespace mayfly::devices {

// A drive with no file is empty. The guest reads `layers` in place of the file, wherever they have an extent
// and it has not written since. All writes go to the file.
struct Disk {
  Fd file;
  std::uint64_t size = 0;
  snapshot::Layers layers;
  // If there is one, it has a bit for each page, which is set before the guest gets any of that page. The
  // VM's owner shares this memory, so the marks outlast a guest that ends the VM.
  snapshot::Mapping read_marks;
};

class Block final : public VirtioDevice {
 public:
  struct Options {
    std::string id;
    bool read_only = false;
    bool offers_flush = false;

    // How long a write waits for room on the host's disk. Once one has failed, none waits.
    Duration space_timeout{};

    // Called for the first read, write or flush that fails on the host, before the guest sees the error. A
    // guest's kernel may drop a failed write in silence, so none of its files can be trusted afterwards.
    std::function<void(const std::string& id, int errnum)> on_failure;

    RateLimit rate_limit;  // on reads and writes together
    bool offers_discard = false;
  };

  // Limiters that several drives are charged to. Either may be null.
  struct SharedLimiters {
    std::shared_ptr<RateLimiter> read;
    std::shared_ptr<RateLimiter> write;
  };

  Block(Options options, Disk disk)
      : options_(std::move(options)), disk_(std::move(disk)), throttle_(options_.rate_limit) {}

  void replace_disk(Disk disk);

  // What the guest has written since this was last cleared.
  WrittenPages& changes() { return changes_; }

  void change_rate_limit(const RateLimit& changes) { throttle_.change(changes); }
  void share_limiters(SharedLimiters limiters);
  Result<> flush() const;

  Identity identity() const override;
  std::string config_space() const override;
  bool serve(std::span<Virtqueue> queues, std::uint64_t features) override;

 private:
  enum class Direction { to_guest, from_guest };

  struct Place {
    int file;
    std::uint64_t offset;
    std::uint64_t size;
  };

  Place place_to_read(std::uint64_t offset, std::uint64_t size) const;
  void mark_as_read(std::uint64_t offset, std::uint64_t size) const;
  bool copy_up_page_around(std::uint64_t offset);
  bool move_bytes(Direction direction, std::uint64_t offset, Buffers& data);
  bool may_execute(const Chain& chain);
  std::uint8_t execute(Chain& chain);
  bool transfer(Direction direction, std::uint64_t sector, Buffers& data);
  std::uint8_t discard(Buffers& data) const;
  bool holds(std::uint64_t sector, std::uint64_t count) const;
  bool host_failed(int errnum);

  Options options_;
  Disk disk_;
  WrittenPages covered_;  // the pages of the layers that the guest has written over
  WrittenPages changes_;
  Throttle throttle_;
  SharedLimiters shared_;
  bool has_failed_ = false;
};

}  // namespace mayfly::devices

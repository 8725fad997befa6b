#include "devices/block.h"

#include <linux/futex.h>
#include <linux/virtio_blk.h>
#include <linux/virtio_ids.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lib/base/units.h"

namespace mayfly::devices {
namespace {

constexpr std::uint64_t sector_size = 512;
constexpr std::uint32_t max_segment_size = 256 * KiB;
constexpr std::uint32_t max_segments = max_queue_size - 2;  // the header and the status take one each
constexpr std::uint64_t max_request_size = std::uint64_t{max_segment_size} * max_segments;

constexpr Duration space_interval(50);

// Sleeps on a futex that nobody wakes, because a disk thread's seccomp filter does not allow nanosleep.
void sleep_for(Duration duration) {
  const std::uint32_t never_changes = 0;
  const timespec time{.tv_nsec = std::chrono::nanoseconds(duration).count()};
  ::syscall(SYS_futex, &never_changes, FUTEX_WAIT_PRIVATE, 0, &time);
}

std::uint8_t status_of(bool succeeded) { return succeeded ? VIRTIO_BLK_S_OK : VIRTIO_BLK_S_IOERR; }

// The status is the chain's last writable byte.
char* split_off_status(Buffers& writable) {
  if (writable.size() == 0) return nullptr;
  const iovec last = writable.slices().back();
  writable.truncate(writable.size() - 1);
  return static_cast<char*>(last.iov_base) + last.iov_len - 1;
}

}  // namespace

VirtioDevice::Identity Block::identity() const {
  std::uint64_t features = 1U << VIRTIO_BLK_F_SIZE_MAX | 1U << VIRTIO_BLK_F_SEG_MAX;
  if (options_.read_only) features |= 1U << VIRTIO_BLK_F_RO;
  if (options_.offers_flush) features |= 1U << VIRTIO_BLK_F_FLUSH;
  if (options_.offers_discard) features |= 1U << VIRTIO_BLK_F_DISCARD;
  return {.type = VIRTIO_ID_BLOCK, .features = features, .queue_count = 1};
}

std::string Block::config_space() const {
  const virtio_blk_config config{.capacity = disk_.size / sector_size,
                                 .size_max = max_segment_size,
                                 .seg_max = max_segments,
                                 .max_discard_sectors = GiB / sector_size,
                                 .max_discard_seg = 1,
                                 .discard_sector_alignment = page_size / sector_size};
  return std::string(bytes_of(config).substr(
      0, options_.offers_discard ? sizeof config : offsetof(virtio_blk_config, geometry)));
}

void Block::replace_disk(Disk disk) {
  disk_ = std::move(disk);
  covered_.clear();
  changes_.clear();
}

void Block::share_limiters(SharedLimiters limiters) {
  shared_ = std::move(limiters);
  throttle_.forget_payment();
}

Result<> Block::flush() const {
  if (options_.read_only || !disk_.file) return {};
  TRY(check(::fdatasync(disk_.file.get()), "cannot flush the drive {}", options_.id));
  return {};
}

bool Block::serve(std::span<Virtqueue> queues, std::uint64_t /*features*/) {
  Virtqueue& queue = queues[0];
  std::uint64_t bytes = 0;
  // Both bounds stop a guest that keeps its queue full from starving other drives, or delaying a pause.
  for (int count = 0; count < max_queue_size && bytes < 4 * MiB; ++count) {
    Chain* chain = queue.pop();
    if (chain == nullptr) return false;
    char* status = split_off_status(chain->writable);
    // A chain with no writable byte would have us write the status outside the guest's buffers.
    if (status == nullptr) {
      queue.mark_broken();
      return false;
    }
    if (!may_execute(*chain)) {
      queue.undo_pops(1);
      return false;
    }
    const std::size_t room = chain->writable.size();
    bytes += room + chain->readable.size();
    const std::uint8_t outcome = execute(*chain);
    if (outcome != VIRTIO_BLK_S_OK) ++counters_.failures;
    *status = static_cast<char>(outcome);
    queue.push(*chain, room - chain->writable.size() + 1);
  }
  return true;
}

// The buffers give the direction and the size. The header would too, but the guest can change it before
// execute() reads it. A request with data both ways moves none, since execute() refuses it.
bool Block::may_execute(const Chain& chain) {
  if (chain.writable.size() > 0) return admit(throttle_, chain.writable.size(), shared_.read.get());
  const std::size_t header_size = std::min(chain.readable.size(), sizeof(virtio_blk_outhdr));
  return admit(throttle_, chain.readable.size() - header_size, shared_.write.get());
}

std::uint8_t Block::execute(Chain& chain) {
  const auto header = chain.readable.take<virtio_blk_outhdr>();
  if (!header) return VIRTIO_BLK_S_IOERR;
  switch (header->type) {
    case VIRTIO_BLK_T_IN:
      return status_of(chain.readable.size() == 0 &&
                       transfer(Direction::to_guest, header->sector, chain.writable));
    case VIRTIO_BLK_T_OUT:
      // A hostile driver can ignore VIRTIO_BLK_F_RO, so the device itself refuses to write a read-only drive.
      return status_of(!options_.read_only && chain.writable.size() == 0 &&
                       transfer(Direction::from_guest, header->sector, chain.readable));
    case VIRTIO_BLK_T_FLUSH: {
      const auto flushed = flush();
      return status_of(flushed || host_failed(flushed.error().errnum));
    }
    case VIRTIO_BLK_T_DISCARD: return discard(chain.readable);
    case VIRTIO_BLK_T_GET_ID: {
      std::string id = options_.id;
      id.resize(VIRTIO_BLK_ID_BYTES);
      return status_of(chain.writable.write(id) == id.size());
    }
    default: return VIRTIO_BLK_S_UNSUPP;
  }
}

// It subtracts, so a huge sector cannot wrap.
bool Block::holds(std::uint64_t sector, std::uint64_t count) const {
  const std::uint64_t capacity = disk_.size / sector_size;
  return sector <= capacity && count <= capacity - sector;
}

// A driver may assume nothing of what it has discarded (section 5.2.6.1). So layers may show through, the
// range is not among the changes, and a filesystem that makes no holes is no fault.
std::uint8_t Block::discard(Buffers& data) const {
  const auto range = data.take<virtio_blk_discard_write_zeroes>();
  if (!options_.offers_discard || (range && range->flags != 0)) return VIRTIO_BLK_S_UNSUPP;
  if (options_.read_only || !range || data.size() > 0 || !holds(range->sector, range->num_sectors))
    return VIRTIO_BLK_S_IOERR;
  ::fallocate(disk_.file.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
              static_cast<off_t>(range->sector * sector_size),
              static_cast<off_t>(range->num_sectors * sector_size));
  return VIRTIO_BLK_S_OK;
}

bool Block::transfer(Direction direction, std::uint64_t sector, Buffers& data) {
  // Descriptors may overlap, so without a cap one request could hold this thread for gigabytes of I/O.
  if (data.size() % sector_size != 0 || data.size() > max_request_size) return false;
  // Stops a write past the end from growing the host's file.
  if (!holds(sector, data.size() / sector_size)) return false;

  const std::uint64_t offset = sector * sector_size, size = data.size();
  if (direction == Direction::to_guest) mark_as_read(offset, size);
  if (direction == Direction::to_guest || size == 0) return move_bytes(direction, offset, data);
  if (!copy_up_page_around(offset) || !copy_up_page_around(offset + size)) return false;
  if (!move_bytes(direction, offset, data)) return false;
  changes_.add(offset, size);
  if (!disk_.layers.extents.empty()) covered_.add(offset, size);
  return true;
}

void Block::mark_as_read(std::uint64_t offset, std::uint64_t size) const {
  const std::span<char> marks = disk_.read_marks.bytes();
  if (marks.empty() || size == 0) return;
  for (std::uint64_t page = offset / page_size; page <= (offset + size - 1) / page_size; ++page)
    marks[page / 8] = static_cast<char>(marks[page / 8] | 1 << page % 8);
}

// Where the first of these bytes are, and how many of them are together there.
Block::Place Block::place_to_read(std::uint64_t offset, std::uint64_t size) const {
  const auto extent = std::ranges::upper_bound(disk_.layers.extents, offset, {}, &Extent::end);
  if (extent == disk_.layers.extents.end()) return {disk_.file.get(), offset, size};
  if (offset < extent->start) return {disk_.file.get(), offset, std::min(size, extent->start - offset)};
  size = std::min(size, extent->end() - offset);
  const bool is_covered = covered_.has(offset);
  std::uint64_t run = page_size - offset % page_size;
  while (run < size && covered_.has(offset + run) == is_covered) run += page_size;
  size = std::min(size, run);
  if (is_covered) return {disk_.file.get(), offset, size};
  return {disk_.layers.files[extent->file].get(), extent->offset + (offset - extent->start), size};
}

// A write covers whole pages. So where one starts or ends inside a layer's page, the disk gets the rest too.
bool Block::copy_up_page_around(std::uint64_t offset) {
  if (offset % page_size == 0 || place_to_read(offset, 1).file == disk_.file.get()) return true;
  const std::uint64_t start = offset / page_size * page_size;
  std::array<char, page_size> page;
  Buffers from, to;
  from.append(page);
  to.append(page);
  if (!move_bytes(Direction::to_guest, start, from) || !move_bytes(Direction::from_guest, start, to))
    return false;
  covered_.add(start, page_size);
  return true;
}

bool Block::move_bytes(Direction direction, std::uint64_t offset, Buffers& data) {
  const bool reading = direction == Direction::to_guest;
  Duration waited{};
  while (data.size() > 0) {
    const Place place =
        reading ? place_to_read(offset, data.size()) : Place{disk_.file.get(), offset, data.size()};
    std::optional<Buffers> part;
    if (place.size < data.size()) part.emplace(data).truncate(place.size);
    const auto slices = (part ? *part : data).slices();
    const ssize_t count = TEMP_FAILURE_RETRY((reading ? ::preadv : ::pwritev)(
        place.file, slices.data(), static_cast<int>(slices.size()), static_cast<off_t>(place.offset)));
    if (count < 0 && (errno == ENOSPC || errno == EDQUOT) && !has_failed_ &&
        waited < options_.space_timeout) {
      sleep_for(space_interval);
      waited += space_interval;
      continue;
    }
    if (count <= 0) return host_failed(count < 0 ? errno : EIO);
    (reading ? counters_.received_bytes : counters_.sent_bytes) += data.skip(count);
    offset += count;
  }
  return true;
}

// Reports the drive's first failure to its owner. Always returns false, for use as the request's result.
bool Block::host_failed(int errnum) {
  if (!std::exchange(has_failed_, true) && options_.on_failure) options_.on_failure(options_.id, errnum);
  return false;
}

}  // namespace mayfly::devices

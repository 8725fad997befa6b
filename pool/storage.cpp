#include "pool/storage.h"

#include <unistd.h>

#include "lib/base/error_kind.h"
#include "rootfs/image_store.h"
#include "sandbox/checkpoint/store.h"
#include "sandbox/machine/leftovers.h"
#include "sandbox/records.h"

namespace mayfly::pool {
namespace {

// A client that has just sent its mounts is about to use them.
constexpr Duration upload_grace = std::chrono::minutes(2);

}  // namespace

std::uint64_t trim_ended_logs(const Home& home, const std::string& tenant, std::uint64_t max_bytes) {
  return trim_logs(logs_of(home, tenant), max_bytes, [&](const StoredLog& log) {
    const std::string id = id_of_log(log.path);
    return !is_alive(home, id) && last_event(log.path, id) == "end" &&
           !checkpoint::Store(home).find(checkpoint::Kind::paused, id) &&
           !BlobStore(home, tenant).changes().find(id) && ::unlink(log.path.c_str()) == 0;
  });
}

std::uint64_t Storage::room_for_logs() const { return std::min(max_log_bytes, limit_ / 4); }

void Storage::measure_locked() {
  checkpoints_ = checkpoint::Store(home_).seen_by(tenant_).bytes_used();
  others_ = rootfs::ImageStore(home_).cached_sizes()[tenant_] + BlobStore(home_, tenant_).bytes_used() +
            trim_ended_logs(home_, tenant_, room_for_logs());
  is_measured_ = true;
}

std::uint64_t Storage::measure() {
  const std::lock_guard lock(mutex_);
  measure_locked();
  return estimate();
}

Result<> Storage::charge(std::uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  const auto fits = [&] { return estimate() + bytes <= limit_; };
  if (!is_measured_ || !fits()) measure_locked();
  if (!fits() && BlobStore(home_, tenant_).trim(upload_grace, UINT64_MAX, 0) > 0) measure_locked();
  if (!fits()) {
    return with_hint(fail(ErrorKind::full, "{} is at its quota: it keeps {} of {} on the server (max_stored)",
                          tenant_, format_size(estimate()), format_size(limit_)),
                     "remove a sandbox or a checkpoint, or fetch the changes that wait");
  }
  others_ += bytes;
  return {};
}

void Storage::add(std::uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  others_ += bytes;
}

void Storage::count_checkpoints() {
  const std::lock_guard lock(mutex_);
  checkpoints_ = checkpoint::Store(home_).seen_by(tenant_).bytes_used();
}

std::uint64_t Storage::room() {
  const std::lock_guard lock(mutex_);
  if (!is_measured_ || estimate() > limit_ / 2) measure_locked();
  return limit_ - std::min(limit(), estimate());
}

// A little stays free for the logs, or a tenant could fill its room so exactly that it could run nothing.
std::uint64_t Storage::room_for_checkpoints() {
  const std::uint64_t left = room();
  const std::lock_guard lock(mutex_);
  return checkpoints_ + left - std::min(left, room_for_logs() / 4);
}

std::shared_ptr<void> Storage::reserve(std::uint64_t bytes) {
  const std::lock_guard lock(mutex_);
  reserved_ += bytes;
  return {this, [this, bytes](void*) {
            const std::lock_guard leaving(mutex_);
            reserved_ -= bytes;
            is_measured_ = false;
          }};
}

BlobStore::Meter Storage::upload_meter(std::uint64_t max_sent) {
  const std::shared_ptr<std::uint64_t> sent(new std::uint64_t(0), [this](const std::uint64_t* total) {
    uploading_ -= *total;
    delete total;
  });
  return [this, sent, max_sent](std::uint64_t bytes) -> Result<> {
    *sent += bytes;
    const std::uint64_t under_way = uploading_ += bytes;
    if (under_way > max_sent) {
      return with_hint(fail(ErrorKind::full, "{} has uploads of over {} under way (max_sent)", tenant_,
                            format_size(max_sent)),
                       "leave large files out with --exclude, or wait for its other uploads");
    }
    return charge(bytes);
  };
}

}  // namespace mayfly::pool

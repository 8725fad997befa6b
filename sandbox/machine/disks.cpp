#include "sandbox/machine/disks.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "sandbox/machine/scratch.h"

namespace mayfly {

Result<std::optional<std::string>> Disks::promise_room() {
  promise_ = TRY(DiskPromise::make(home_, limits_.disk));
  return promise_->warning();
}

Result<> Disks::attach_scratch(Fd saved) {
  if (saved) scratch_ = std::move(saved);
  if (scratch_) return {};
  scratch_ = TRY(make_scratch_disk(home_, limits_.disk));
  return machine_.fill_drive("scratch", scratch_.get());
}

// With the mutex held. The cap is eased and never lifted, or a guest that outlasts its tasks could fill the
// disk.
Result<> Disks::send_rates() {
  constexpr std::uint64_t least_eased_cap = 16 * MiB;
  const auto read = is_slowed_ ? limits_.disk_rate : std::nullopt;
  auto write = read;
  if (write_cap_)
    write = std::min(read.value_or(UINT64_MAX), std::max(*write_cap_, is_lifted_ ? least_eased_cap : 0));
  return machine_.limit_disk_rate(read, write);
}

Result<> Disks::apply_rate() {
  const std::lock_guard lock(rate_mutex_);
  is_lifted_ = false;
  is_slowed_ = limits_.disk_rate.has_value();
  return is_slowed_ || write_cap_ ? send_rates() : Result<>();
}

Result<> Disks::cap_writes(std::optional<std::uint64_t> rate) {
  const std::lock_guard lock(rate_mutex_);
  write_cap_ = rate;
  return send_rates();
}

bool Disks::lift_rate() {
  const std::lock_guard lock(rate_mutex_);
  const bool was_slowed = is_slowed_.exchange(false);
  if (std::exchange(is_lifted_, true)) return false;
  if (was_slowed || write_cap_) (void)send_rates();
  return true;
}

std::shared_ptr<void> Disks::lift_rate_for_now() {
  if (!lift_rate()) return nullptr;
  return {this, [this](void*) {
            if (!apply_rate()) machine_.kill();
          }};
}

Result<> Disks::check() {
  // The host's kernel may fail a buffered write long after it accepted it. This call collects such an error
  // without starting any writes. The kernel reports each error only once, so it is remembered.
  if (scratch_ && ::sync_file_range(scratch_.get(), 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE) != 0 &&
      errno != ENOSYS)
    scratch_errnum_ = errno;
  auto failure = machine_.failed_drive();
  if (!failure && scratch_errnum_ != 0) failure = {"scratch", scratch_errnum_};
  if (!failure) return {};
  const bool is_scratch = failure->drive == "scratch";
  const std::string place = is_scratch                  ? "the guest's disk in " + home_.run
                            : failure->drive == "image" ? "the image " + image_
                                                        : "a packed mount in " + home_.cache;
  return with_hint(
      make_failure(failure->errnum, "the host's disk failed under {}", fmt::make_format_args(place)),
      is_scratch ? "free some space there, or set MAYFLY_RUN_DIR to another disk" : "");
}

std::uint64_t Disks::used_bytes() const {
  struct stat status {};
  return ::fstat(scratch_.get(), &status) == 0 ? status.st_blocks * 512 : 0;
}

void Disks::release() {
  scratch_.reset();
  promise_.reset();
}

}  // namespace mayfly

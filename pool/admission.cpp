#include "pool/admission.h"

#include "lib/base/error_kind.h"
#include "lib/base/files.h"

namespace mayfly::pool {

std::uint64_t available_host_memory() {
  const auto kibibytes = keyed_number(read_file("/proc/meminfo").value_or(""), "MemAvailable:");
  return std::min(kibibytes ? *kibibytes * KiB : UINT64_MAX, cgroup_memory_left());
}

std::string Admission::obstacle(std::uint64_t memory) const {
  if (sandboxes_ >= capacity_.sandboxes)
    return fmt::format("it has {} sandboxes (max_sandboxes)", sandboxes_);
  if (memory > capacity_.memory - memory_) {
    return fmt::format("its sandboxes have {} of {} (max_memory)", format_size(memory_),
                       format_size(capacity_.memory));
  }
  // The first sandbox is exempt from this check, so that a pool can run whatever `mayfly run` could.
  if (sandboxes_ > 0 && available_() < memory)
    return fmt::format("the host has less than {} of memory to spare", format_size(memory));
  return "";
}

Result<Admission::Slot> Admission::enter(std::uint64_t memory) {
  if (memory > capacity_.memory)
    return with_field(
        fail(ErrorKind::past_ceiling, "memory: this pool has only {} in all", format_size(capacity_.memory)),
        "memory");
  std::unique_lock lock(mutex_);
  const auto place = queue_.insert(queue_.end(), memory);
  std::string why;
  changed_.wait_until(lock, after(capacity_.queue_timeout), [&] {
    why = obstacle(memory);
    if (why.empty() && place != queue_.begin()) why = "others are waiting";
    return on_empty_ || why.empty();
  });
  queue_.erase(place);
  changed_.notify_all();
  if (on_empty_) return fail(ErrorKind::unavailable, "the pool is shutting down");
  if (!why.empty())
    return with_hint(fail(ErrorKind::full, "the pool is full: {}", why), "try again, or remove a sandbox");
  ++sandboxes_;
  memory_ += memory;
  return Slot(this, [this, memory](void*) { leave(memory); });
}

void Admission::leave(std::uint64_t memory) {
  const std::lock_guard lock(mutex_);
  memory_ -= memory;
  if (--sandboxes_ == 0 && on_empty_) on_empty_();
  changed_.notify_all();
}

void Admission::close(std::function<void()> on_empty) {
  const std::lock_guard lock(mutex_);
  on_empty_ = std::move(on_empty);
  if (sandboxes_ == 0) on_empty_();
  changed_.notify_all();
}

Admission::Load Admission::load() const {
  const std::lock_guard lock(mutex_);
  return {sandboxes_, queue_.size(), memory_};
}

}  // namespace mayfly::pool

#include "pool/governor.h"

#include <bit>

#include "lib/store/store.h"

namespace mayfly::pool {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t least_disk_room = 4 * MiB;

}  // namespace

// The room that is left lasts at least two seconds, and a round takes far less. Rates are powers of two, so
// that few rounds change them.
std::optional<std::uint64_t> write_rate_for(std::uint64_t max_disk, std::uint64_t used, std::uint64_t unused,
                                            std::size_t count) {
  // Enough for a guest's filesystem to record that files were removed.
  constexpr std::uint64_t trickle = 64 * KiB;
  if (used + unused <= max_disk) return std::nullopt;
  if (used > max_disk + max_disk / 32) return HostShare::stalled_rate;
  return std::bit_floor(std::max(trickle, (max_disk - std::min(max_disk, used)) / (2 * count)));
}

void Governor::wake() {
  const std::lock_guard lock(mutex_);
  has_changed_ = true;
  changed_.notify_all();
}

void Governor::set_max_disk(std::uint64_t bytes) {
  max_disk_ = bytes;
  wake();
}

void Governor::adopt(std::shared_ptr<Session> session) {
  const std::lock_guard lock(mutex_);
  watched_.push_back(std::make_shared<Watched>(Watched{std::move(session)}));
  has_changed_ = true;
  changed_.notify_all();
}

void Governor::retire(const std::string& id) {
  const std::lock_guard lock(mutex_);
  std::erase_if(watched_, [&](const auto& one) { return one->session->info().id == id; });
  // Its log cannot be trimmed until it has let go of its lock.
  settled_at_ = after(2s);
  has_changed_ = true;
  changed_.notify_all();
}

Governor::All Governor::watched() {
  const std::lock_guard lock(mutex_);
  return watched_;
}

std::uint64_t Governor::disk_used(const All& all) const {
  std::uint64_t used = reserved_;
  for (const auto& one : all) used += one->session->disk_used();
  return used;
}

Failure Governor::disk_is_full() const {
  return with_hint(fail(ErrorKind::full, "{} is at its quota: its sandboxes have written {} (max_disk)",
                        tenant_, format_size(max_disk_)),
                   "remove a sandbox");
}

Result<std::uint64_t> Governor::disk_room() {
  const std::uint64_t used = disk_used(watched());
  if (used + least_disk_room > max_disk_) return disk_is_full();
  return max_disk_ - used;
}

unsigned Governor::weight_for_each_of(std::size_t count) const {
  const unsigned left = HostShare::full_weight - std::min(HostShare::full_weight, builds_weight_.load());
  return std::max(1U, left / static_cast<unsigned>(count));
}

Governor::Build Governor::add_build(std::uint64_t disk) {
  std::unique_lock lock(mutex_);
  // One part stays free for whatever the tenant starts next.
  const unsigned weight = weight_for_each_of(watched_.size() + 2);
  builds_weight_ += weight;
  reserved_ += disk;
  lock.unlock();
  wake();
  return {weight, {this, [this, disk, weight](void*) {
                     builds_weight_ -= weight;
                     reserved_ -= disk;
                     wake();
                   }}};
}

Duration Governor::govern(const All& all) {
  std::uint64_t promised = reserved_;
  for (const auto& one : all) {
    promised += one->session->info().limits.disk;
    const std::uint64_t size = space_used(one->session->info().log);
    if (size > one->log_size) storage_.add(size - std::exchange(one->log_size, size));
  }
  const std::uint64_t used = disk_used(all);
  HostShare share{
      .cpu_weight = weight_for_each_of(all.size()),
      .write_rate = write_rate_for(max_disk_, used, promised - std::min(promised, used), all.size())};
  // A guest's traffic is what makes its log grow.
  const Result<> stored = storage_.charge(0);
  share.stalls_network = !stored;
  for (const auto& one : all) {
    one->session->hold_to(share);
    if (used + least_disk_room > max_disk_)
      one->session->note_limit("max_disk", "writes stall, since " + disk_is_full().value().message);
    if (!stored)
      one->session->note_limit("max_stored", "the network stalls, since " + stored.error().message);
  }
  return share.write_rate ? 250ms : 2s;
}

void Governor::run(const std::stop_token& stop) {
  Deadline next_round = no_deadline;
  Deadline measured_at = Clock::now(), next_measure = measured_at;
  const auto measure_at = [&] { return measured_at < settled_at_ ? next_measure : no_deadline; };
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested()) {
    const Deadline until = std::min({next_round, measure_at(), after(24h)});
    changed_.wait_until(lock, stop, until, [&] { return has_changed_; });
    has_changed_ = false;
    const bool measures = Clock::now() >= measure_at();
    const All all = watched_;
    lock.unlock();
    next_round = all.empty() ? no_deadline : after(govern(all));
    if (measures) {
      measured_at = Clock::now();
      storage_.measure();
      next_measure = after(1s + 20 * since(measured_at));
    }
    lock.lock();
  }
}

}  // namespace mayfly::pool

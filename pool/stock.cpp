#include "pool/stock.h"

#include <poll.h>

#include <algorithm>

#include "pool/rehearsal.h"
#include "rootfs/image_store.h"

namespace mayfly::pool {

using namespace std::chrono_literals;

Stock::Stock(const Host& host, const std::vector<WarmSpec>& specs, Notify notify)
    : host_(host), notify_(std::move(notify)) {
  for (WarmSpec spec : specs) {
    spec.image = rootfs::canonical_name(spec.image).value_or(spec.image);
    shelves_.push_back({std::move(spec), shelves_.size()});
  }
  thread_ = std::jthread([this] { refill(); });
}

// Those that died while they waited, and those whose image's name has since been given to another.
void Stock::set_aside(Shelf& shelf, const rootfs::Image* current) {
  for (auto next = shelf.waiting.begin(); next != shelf.waiting.end();) {
    const auto entry = next++;
    const bool outdated =
        current != nullptr && current->name == shelf.spec.image && current->id != entry->image_id;
    if (!outdated && !wait_for(entry->vm.machine->exit_event(), POLLIN, Clock::now())) continue;
    spoilt_.splice(spoilt_.end(), shelf.waiting, entry);
    changed_.notify_all();
  }
}

std::vector<Stock::Shelf*> Stock::shelves_for(const Shape& shape) {
  std::vector<Shelf*> found;
  for (Shelf& shelf : shelves_) {
    Shape plain = shelf.spec.shape;
    plain.prewarm.clear();
    if (shelf.spec.shape == shape) {
      found.insert(found.begin(), &shelf);
    } else if (plain == shape) {
      found.push_back(&shelf);
    }
  }
  return found;
}

std::optional<Stock::Waiting> Stock::take_from(Shelf& shelf, const rootfs::Image& image) {
  set_aside(shelf, &image);
  const auto found = std::ranges::find(shelf.waiting, image.id, &Waiting::image_id);
  if (found == shelf.waiting.end()) return std::nullopt;
  Waiting taken = std::move(*found);
  shelf.waiting.erase(found);
  changed_.notify_all();
  return taken;
}

std::optional<Stock::Waiting> Stock::take(const rootfs::Image& image, const Shape& shape) {
  std::unique_lock lock(mutex_);
  for (Shelf* shelf : shelves_for(shape)) {
    if (auto taken = take_from(*shelf, image)) return taken;
  }
  // A refill that is under way is ahead of any start that this request could make.
  const auto refill = refill_;
  if (!refill || refill->shelf.spec.shape != shape || refill->shelf.spec.image != image.name ||
      std::exchange(refill->is_awaited, true)) {
    return std::nullopt;
  }
  refill->hurry.request_stop();
  changed_.wait(lock, [&] { return refill_ != refill; });
  return take_from(refill->shelf, image);
}

void Stock::shelve(Waiting waiting) {
  Shelf& shelf = shelves_[waiting.shelf];
  (shelf.waiting.size() < shelf.spec.count ? shelf.waiting : spoilt_).push_back(std::move(waiting));
}

void Stock::put_back(Waiting waiting) {
  const std::lock_guard lock(mutex_);
  shelve(std::move(waiting));
  changed_.notify_all();
}

std::shared_ptr<void> Stock::pause_refill(Duration longest) {
  static const bool has_few_cpus = std::thread::hardware_concurrency() <= 2;
  if (!has_few_cpus) return nullptr;
  const std::lock_guard lock(mutex_);
  if (refill_) refill_->hurry.request_stop();
  return {nullptr, [this, pause = pauses_.insert(after(longest))](void*) {
            const std::lock_guard leaving(mutex_);
            pauses_.erase(pause);
            changed_.notify_all();
          }};
}

std::size_t Stock::size() {
  const std::lock_guard lock(mutex_);
  std::size_t count = 0;
  for (Shelf& shelf : shelves_) {
    set_aside(shelf, nullptr);
    count += shelf.waiting.size();
  }
  return count;
}

void Stock::stop_refill() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  if (refill_) refill_->hurry.request_stop();
  changed_.notify_all();
}

void Stock::close() {
  stop_refill();
  if (thread_.joinable()) thread_.join();
  const std::lock_guard lock(mutex_);
  for (Shelf& shelf : shelves_) spoilt_.splice(spoilt_.end(), shelf.waiting);
  for (const Waiting& entry : spoilt_) entry.vm.machine->kill();
  spoilt_.clear();
}

Result<Stock::Waiting> Stock::make(const Shelf& shelf, const std::stop_token& hurry) const try {
  const rootfs::Image image = TRY(rootfs::open_image(host_.home, host_.install, shelf.spec.image));
  Timings timings;
  ReadyMachine vm = TRY(
      restore_machine({host_, image, shelf.spec.shape, notify_, timings}, TRY(LiveId::create(host_.home))));
  TRY(rehearse(vm, image, shelf.spec.shape, hurry));
  vm.started_from = "pool";
  return Waiting{std::move(vm), image.id, shelf.index};
} catch (const std::system_error& error) {
  return fail("cannot start another thread: {}", error.what());
}

// Null if no shelf is to be filled now; `next` is then when to look again.
Stock::Shelf* Stock::neediest(Deadline& next) {
  const Deadline paused_until = pauses_.empty() ? Deadline() : *pauses_.rbegin();
  Shelf* found = nullptr;
  for (Shelf& shelf : shelves_) {
    if (shelf.waiting.size() >= shelf.spec.count) continue;
    if (const Deadline due = std::max(shelf.retry_at, paused_until); due > Clock::now()) {
      next = std::min(next, due);
    } else if (found == nullptr || shelf.waiting.size() < found->waiting.size()) {
      found = &shelf;
    }
  }
  return found;
}

void Stock::add_to(Shelf& shelf, std::unique_lock<std::mutex>& lock) {
  refill_ = std::make_shared<Refill>(Refill{shelf});
  const std::stop_token hurry = refill_->hurry.get_token();
  lock.unlock();
  auto made = make(shelf, hurry);
  if (!made) notify_(fmt::format("cannot warm a sandbox of {}: {}", shelf.spec.image, made.error().message));
  lock.lock();
  if (made) shelve(std::move(*made));
  shelf.back_off = made ? 0s : std::clamp<Duration>(2 * shelf.back_off, 1s, 5min);
  shelf.retry_at = after(shelf.back_off);
  refill_.reset();
  changed_.notify_all();
}

void Stock::refill() {
  std::unique_lock lock(mutex_);
  while (!closed_) {
    Deadline next = no_deadline;
    if (!spoilt_.empty()) {
      auto spoilt = std::exchange(spoilt_, {});
      lock.unlock();
      spoilt.clear();
      sweep_leftovers(host_.home, host_.cgroup_parent);
      lock.lock();
    } else if (Shelf* shelf = neediest(next)) {
      add_to(*shelf, lock);
    } else {
      changed_.wait_until(lock, next);
    }
  }
}

}  // namespace mayfly::pool

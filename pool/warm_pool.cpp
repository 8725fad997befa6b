#include "pool/warm_pool.h"

#include <poll.h>

#include <algorithm>
#include <csignal>

#include "rootfs/image_store.h"
#include "sandbox/execution.h"
#include "sandbox/machine/templates.h"
#include "sandbox/machine/vm_start.h"

namespace mayfly::pool {
namespace {

using namespace std::chrono_literals;

// Kept short, because no other warm VM is made while a rehearsal runs.
constexpr auto longest_rehearsal = 5s;

// A restored guest causes a page fault on the host for each page that it first touches. A warm VM is idle, so
// it runs a command to get those faults over with before its task arrives.
//
// That is the shape's prewarm command, or else one that does nothing, in a root that is thrown away. How the
// command ends does not matter; this fails only if the VM does.
Result<> rehearse(ReadyMachine& vm, const rootfs::Image& image, const Shape& shape,
                  const std::stop_token& stop) {
  if (stop.stop_requested()) return {};
  const agent::Exec exec = script_request(image, shape.prewarm.empty() ? rehearsal_script : shape.prewarm);
  const auto rehearsed = [&]() -> Result<> {
    const auto execution =
        TRY(Execution::start(std::move(vm.channel), agent::Kind::prewarm, exec, after(longest_rehearsal)));
    const std::stop_callback on_stop(stop, [&] { execution->cancel(SIGKILL); });
    TRY(execution->wait([](Stream, std::string_view, const WaitLimit&) { return Result<>(); },
                        [](agent::Limit) {}));
    return {};
  }();
  if (!rehearsed) return vm.machine->explain(rehearsed.error());
  vm.channel = TRY(reach_agent(*vm.machine));
  return {};
}

}  // namespace

WarmPool::WarmPool(const Host& host, const std::vector<WarmSpec>& specs, Notify notify)
    : host_(host), notify_(std::move(notify)) {
  for (WarmSpec spec : specs) {
    spec.image = rootfs::canonical_name(spec.image).value_or(spec.image);
    groups_.push_back({std::move(spec), groups_.size()});
  }
  thread_ = std::jthread([this] { refill(); });
}

// Takes out the VMs that died while they waited, and those whose image's name now stands for another image.
void WarmPool::discard_unusable(Group& group, const rootfs::Image* current) {
  for (auto next = group.waiting.begin(); next != group.waiting.end();) {
    const auto entry = next++;
    const bool outdated =
        current != nullptr && current->name == group.spec.image && current->id != entry->image_id;
    if (!outdated && !wait_for(entry->ready.machine->exit_event(), POLLIN, Clock::now())) continue;
    discarded_.splice(discarded_.end(), group.waiting, entry);
    changed_.notify_all();
  }
}

std::vector<WarmPool::Group*> WarmPool::groups_for(const Shape& shape) {
  std::vector<Group*> found;
  for (Group& group : groups_) {
    Shape plain = group.spec.shape;
    plain.prewarm.clear();
    if (group.spec.shape == shape) {
      found.insert(found.begin(), &group);
    } else if (plain == shape) {
      found.push_back(&group);
    }
  }
  return found;
}

std::optional<WarmPool::Vm> WarmPool::take_from(Group& group, const rootfs::Image& image) {
  discard_unusable(group, &image);
  const auto found = std::ranges::find(group.waiting, image.id, &Vm::image_id);
  if (found == group.waiting.end()) return std::nullopt;
  Vm taken = std::move(*found);
  group.waiting.erase(found);
  changed_.notify_all();
  return taken;
}

std::optional<WarmPool::Vm> WarmPool::take(const rootfs::Image& image, const Shape& shape) {
  std::unique_lock lock(mutex_);
  for (Group* group : groups_for(shape)) {
    if (auto taken = take_from(*group, image)) return taken;
  }
  // If a matching VM is being made, waiting for it is quicker than starting another. One request may wait.
  const auto refill = refill_;
  if (!refill || refill->group.spec.shape != shape || refill->group.spec.image != image.name ||
      std::exchange(refill->is_awaited, true)) {
    return std::nullopt;
  }
  refill->cut_short.request_stop();
  changed_.wait(lock, [&] { return refill_ != refill; });
  return take_from(refill->group, image);
}

void WarmPool::add_to_its_group(Vm vm) {
  Group& group = groups_[vm.group];
  (group.waiting.size() < group.spec.count ? group.waiting : discarded_).push_back(std::move(vm));
}

void WarmPool::put_back(Vm vm) {
  const std::lock_guard lock(mutex_);
  add_to_its_group(std::move(vm));
  changed_.notify_all();
}

std::shared_ptr<void> WarmPool::pause_refill(Duration longest) {
  static const bool has_few_cpus = std::thread::hardware_concurrency() <= 2;
  if (!has_few_cpus) return nullptr;
  const std::lock_guard lock(mutex_);
  if (refill_) refill_->cut_short.request_stop();
  return {this, [this, pause = pauses_.insert(after(longest))](void*) {
            const std::lock_guard leaving(mutex_);
            pauses_.erase(pause);
            changed_.notify_all();
          }};
}

std::size_t WarmPool::size() {
  const std::lock_guard lock(mutex_);
  std::size_t count = 0;
  for (Group& group : groups_) {
    discard_unusable(group, nullptr);
    count += group.waiting.size();
  }
  return count;
}

void WarmPool::stop_refill() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  if (refill_) refill_->cut_short.request_stop();
  changed_.notify_all();
}

void WarmPool::close() {
  stop_refill();
  if (thread_.joinable()) thread_.join();
  const std::lock_guard lock(mutex_);
  for (Group& group : groups_) discarded_.splice(discarded_.end(), group.waiting);
  for (const Vm& entry : discarded_) entry.ready.machine->kill();
  discarded_.clear();
}

Result<WarmPool::Vm> WarmPool::make(const Group& group, const std::stop_token& cut_short) const try {
  const rootfs::Image image = TRY(rootfs::open_image(host_.home, host_.install, group.spec.image));
  Timings timings;
  ReadyMachine vm = TRY(
      restore_machine({host_, image, group.spec.shape, notify_, timings}, TRY(LiveId::create(host_.home))));
  TRY(give_scratch_disk(vm, host_.home, group.spec.disk));
  TRY(rehearse(vm, image, group.spec.shape, cut_short));
  vm.started_from = "pool";
  return Vm{std::move(vm), image.id, group.index};
} catch (const std::system_error& error) {
  return fail("cannot start another thread: {}", error.what());
}

// Null if no group is to be filled now; `next` is then when to look again.
WarmPool::Group* WarmPool::emptiest_group(Deadline& next) {
  const Deadline paused_until = pauses_.empty() ? Deadline() : *pauses_.rbegin();
  Group* found = nullptr;
  for (Group& group : groups_) {
    if (group.waiting.size() >= group.spec.count) continue;
    if (const Deadline due = std::max(group.retry_at, paused_until); due > Clock::now()) {
      next = std::min(next, due);
    } else if (found == nullptr || group.waiting.size() < found->waiting.size()) {
      found = &group;
    }
  }
  return found;
}

void WarmPool::refill_one(Group& group, std::unique_lock<std::mutex>& lock) {
  refill_ = std::make_shared<Refill>(Refill{group});
  const std::stop_token cut_short = refill_->cut_short.get_token();
  lock.unlock();
  auto made = make(group, cut_short);
  if (!made) notify_(fmt::format("cannot warm a sandbox of {}: {}", group.spec.image, made.error().message));
  lock.lock();
  if (made) add_to_its_group(std::move(*made));
  group.back_off = made ? 0s : std::clamp<Duration>(2 * group.back_off, 1s, 5min);
  group.retry_at = after(group.back_off);
  refill_.reset();
  changed_.notify_all();
}

void WarmPool::refill() {
  std::unique_lock lock(mutex_);
  while (!closed_) {
    Deadline next = no_deadline;
    if (!discarded_.empty()) {
      auto discarded = std::exchange(discarded_, {});
      lock.unlock();
      discarded.clear();
      sweep_leftovers(host_.home, host_.cgroup_parent);
      lock.lock();
    } else if (Group* group = emptiest_group(next)) {
      refill_one(*group, lock);
    } else {
      changed_.wait_until(lock, next);
    }
  }
}

}  // namespace mayfly::pool

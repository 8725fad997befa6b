#include "vmm/threads.h"

#include <pthread.h>
#include <unistd.h>

#include "vmm/seccomp.h"
#include "vmm/syscalls.h"

namespace mayfly::vmm {
namespace {

// Small enough that the kernel never backs a stack with a 2 MiB huge page, most of which would be wasted.
constexpr std::size_t stack_size = 256 * 1024;

}  // namespace

Result<> Threads::start(std::vector<Work> work) {
  // The new threads inherit a mask that lets only the kick through.
  sigset_t all_but_kick, before;
  ::sigfillset(&all_but_kick);
  ::sigdelset(&all_but_kick, kick_signal);
  ::pthread_sigmask(SIG_SETMASK, &all_but_kick, &before);
  running_count_ = work.size();
  Result<> spawned;
  for (Work& each : work) {
    if (spawned) spawned = spawn(threads_.emplace_back(Thread{this, std::move(each)}));
  }
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  TRY(std::move(spawned));

  if (use_seccomp_) TRY(narrow_filter(api_thread));
  wait_until_all_are_parked();
  if (const auto ending = ending_.get()) return fail("{}", ending->message);
  return {};
}

Result<> Threads::spawn(Thread& thread) {
  const auto enter = [](void* argument) -> void* {
    auto* self = static_cast<Thread*>(argument);
    self->owner->run(*self);
  };
  pthread_attr_t attributes;
  ::pthread_attr_init(&attributes);
  ::pthread_attr_setstacksize(&attributes, stack_size);
  pthread_t handle{};
  const int error = ::pthread_create(&handle, &attributes, enter, &thread);
  ::pthread_attr_destroy(&attributes);
  if (error != 0) return fail("cannot start the {} thread: {}", thread.work.name, errno_text(error));
  return {};
}

void Threads::run(Thread& thread) {
  const Work& work = thread.work;
  thread.id = ::gettid();
  ::prctl(PR_SET_NAME, work.name.c_str());
  std::optional<Ending> ending;
  if (const auto narrowed = use_seccomp_ ? narrow_filter(work.kind) : Result<>(); !narrowed) {
    ending = Ending{exit_failure, narrowed.error().message};
  }
  const bool runs_freely = !ending && !work.interrupt;
  if (runs_freely) count_as_parked();
  while (!ending) {
    if (!runs_freely && is_paused_) park();
    ending = work.step();
  }
  ending_.set(*std::move(ending));
  if (!runs_freely) count_as_parked();
  for (std::unique_lock lock(mutex_);;) resumed_.wait(lock);
}

void Threads::count_as_parked() {
  const std::lock_guard lock(mutex_);
  if (--running_count_ == 0) parked_.notify_one();
}

void Threads::park() {
  count_as_parked();
  std::unique_lock lock(mutex_);
  resumed_.wait(lock, [this] { return !is_paused_; });
  ++running_count_;
}

void Threads::wait_until_all_are_parked() {
  std::unique_lock lock(mutex_);
  parked_.wait(lock, [this] { return running_count_ == 0; });
}

void Threads::pause() {
  is_paused_ = true;
  for (const Thread& thread : threads_) {
    if (thread.work.interrupt) thread.work.interrupt(thread.id);
  }
  wait_until_all_are_parked();
}

void Threads::resume() {
  {
    const std::lock_guard lock(mutex_);
    is_paused_ = false;
  }
  resumed_.notify_all();
}

}  // namespace mayfly::vmm

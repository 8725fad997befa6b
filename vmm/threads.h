// The VM's threads, and the gate that they park at. A thread lasts as long as the process.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <list>

#include "vmm/ending.h"

namespace mayfly::vmm {

class Threads {
 public:
  struct Work {
    std::string name;
    unsigned kind;  // from vmm/syscalls.h

    // Called again and again. The thread can park between two calls.
    std::function<std::optional<Ending>()> step;

    // Makes a step return soon, or the next one if none is running. Without it, the thread never pauses.
    std::function<void(pid_t thread)> interrupt;
  };

  Threads(EndingSlot& ending, bool use_seccomp) : ending_(ending), use_seccomp_(use_seccomp) {}

  // Starts the threads. When it returns, they and the caller have all narrowed their filters,
  // and those that can pause are parked. There is no way back, even if it fails.
  Result<> start(std::vector<Work> work);

  // Returns once every thread that can pause has parked.
  void pause();
  void resume();
  bool is_paused() const { return is_paused_; }

 private:
  struct Thread {
    Threads* owner;
    Work work;
    pid_t id = 0;
  };

  static Result<> spawn(Thread& thread);
  [[noreturn]] void run(Thread& thread);
  void park();
  void count_as_parked();
  void wait_until_all_are_parked();

  EndingSlot& ending_;
  const bool use_seccomp_;
  std::list<Thread> threads_;

  std::mutex mutex_;
  std::condition_variable parked_;
  std::condition_variable resumed_;
  std::atomic<bool> is_paused_ = true;
  std::size_t running_count_ = 0;
};

}  // namespace mayfly::vmm

// Coroutines, and waiting in them. Everything runs on one thread.
#pragma once

#include <poll.h>

#include <boost/asio/awaitable.hpp>
#include <functional>
#include <span>
#include <string_view>

#include "lib/base/deadline.h"
#include "proxy/stream.h"

namespace mayfly::proxy {

template <typename T = void>
using Task = boost::asio::awaitable<T>;

// Runs the task, and all that it spawns, until none is left.
void run_tasks(Task<> first);
void spawn(Task<> task);

// poll() for a coroutine: false if the deadline came first. It may wake early, and sets no `revents`.
// A descriptor has one waiter at a time.
Task<bool> ready(std::span<const pollfd> waits, Deadline deadline);
Task<bool> ready(int fd, short events, Deadline deadline);

// Lets the other tasks run first.
Task<> yield();
Task<> sleep_for(Duration duration);

// Something that happens once, and that many tasks may await.
class Completion {
 public:
  Completion();

  // Runs `work` on another thread, and completes when it returns.
  void complete_after(std::function<void()> work);
  Task<bool> wait(Deadline deadline) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

// Lets only so many tasks do something at once. The others go in the order they came.
class Turns {
 public:
  explicit Turns(std::size_t at_once);

  // At the deadline a task goes ahead all the same, so that stuck ones cannot stop the rest.
  Task<> take(Deadline deadline);
  void give_back();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

// Whole reads and writes. False after a failure, the stream's end or the deadline.
Task<bool> send_all(Stream& stream, std::string_view bytes, Deadline deadline);
Task<bool> receive_all(Stream& stream, std::span<char> buffer, Deadline deadline);

}  // namespace mayfly::proxy

// TRY for a coroutine's Result<>.
#define CO_TRY(...) \
  if (auto tried = (__VA_ARGS__); !tried) co_return ::mayfly::Failure(std::move(tried.error()))

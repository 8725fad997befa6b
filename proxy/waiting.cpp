#include "proxy/waiting.h"

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <list>

namespace mayfly::proxy {
namespace {

namespace asio = boost::asio;
using Descriptor = asio::posix::stream_descriptor;

constexpr std::size_t blocking_threads = 8;

asio::io_context& loop() {
  static asio::io_context context(1);
  return context;
}

// A task sleeps on a timer of its own, and whatever wants to wake it early cancels that timer.
using Sleeper = asio::steady_timer;

Task<> sleep_on(Sleeper& sleeper) {
  boost::system::error_code woken_early;
  co_await sleeper.async_wait(asio::redirect_error(asio::use_awaitable, woken_early));
}

// Sleeps at the end of the line, until it is woken there or the deadline comes.
Task<> wait_in(std::list<Sleeper>& line, Deadline deadline) {
  const auto place = line.emplace(line.end(), loop(), deadline);
  co_await sleep_on(*place);
  line.erase(place);
}

// Lends a descriptor to Asio for one wait.
class Watch {
 public:
  Watch(const pollfd& wait, const std::shared_ptr<Sleeper>& sleeper) : descriptor_(loop(), wait.fd) {
    const auto wake = [sleeper](const boost::system::error_code&) { sleeper->cancel(); };
    if ((wait.events & POLLIN) != 0) descriptor_.async_wait(Descriptor::wait_read, wake);
    if ((wait.events & POLLOUT) != 0) descriptor_.async_wait(Descriptor::wait_write, wake);
  }
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch() { descriptor_.release(); }

 private:
  Descriptor descriptor_;
};

}  // namespace

// An exception, such as running out of memory, ends the proxy.
void spawn(Task<> task) {
  asio::co_spawn(loop(), std::move(task), [](const std::exception_ptr& error) {
    if (error) std::rethrow_exception(error);
  });
}

void run_tasks(Task<> first) {
  spawn(std::move(first));
  loop().run();
}

Task<bool> ready(std::span<const pollfd> waits, Deadline deadline) {
  const auto sleeper = std::make_shared<Sleeper>(loop(), deadline);
  std::list<Watch> watches;
  for (const pollfd& wait : waits) {
    if (wait.fd >= 0 && wait.events != 0) watches.emplace_back(wait, sleeper);
  }
  co_await sleep_on(*sleeper);
  co_return Clock::now() < deadline;
}

Task<bool> ready(int fd, short events, Deadline deadline) {
  const pollfd wait{.fd = fd, .events = events};
  co_return co_await ready(std::span(&wait, 1), deadline);
}

Task<> yield() { co_await asio::post(loop(), asio::use_awaitable); }

Task<> sleep_for(Duration duration) { co_await ready(-1, 0, after(duration)); }

struct Completion::State {
  bool complete = false;
  std::list<Sleeper> waiters;
};

Completion::Completion() : state_(std::make_shared<State>()) {}

void Completion::complete_after(std::function<void()> work) {
  static asio::thread_pool threads(blocking_threads);
  asio::post(threads, [state = state_, work = std::move(work)] {
    work();
    asio::post(loop(), [state] {
      state->complete = true;
      for (Sleeper& waiter : state->waiters) waiter.cancel();
    });
  });
}

Task<bool> Completion::wait(Deadline deadline) const {
  const auto state = state_;
  if (state->complete) co_return true;
  co_await wait_in(state->waiters, deadline);
  co_return state->complete;
}

struct Turns::State {
  std::size_t at_once;
  std::size_t taken = 0;  // counts the tasks that are still waiting too
  std::list<Sleeper> waiters;
};

Turns::Turns(std::size_t at_once) : state_(std::make_shared<State>(State{.at_once = at_once})) {}

Task<> Turns::take(Deadline deadline) {
  if (++state_->taken <= state_->at_once) co_return;
  co_await wait_in(state_->waiters, deadline);
}

void Turns::give_back() {
  --state_->taken;
  // Wake one waiter. One that was already woken stays in the list until it runs; cancel() returns 0 for it.
  for (Sleeper& waiter : state_->waiters) {
    if (waiter.cancel() > 0) return;
  }
}

Task<bool> send_all(Stream& stream, std::string_view bytes, Deadline deadline) {
  while (!bytes.empty()) {
    const Progress progress = stream.write(bytes);
    if (progress.failed) co_return false;
    bytes.remove_prefix(progress.bytes);
    if (progress.wait == 0) continue;
    if (!co_await ready(stream.fd(), progress.wait, deadline)) co_return false;
  }
  co_return true;
}

Task<bool> receive_all(Stream& stream, std::span<char> buffer, Deadline deadline) {
  while (!buffer.empty()) {
    const Progress progress = stream.read(buffer);
    buffer = buffer.subspan(progress.bytes);
    if (progress.bytes > 0) continue;
    if (progress.wait == 0) co_return false;
    if (!co_await ready(stream.fd(), progress.wait, deadline)) co_return false;
  }
  co_return true;
}

}  // namespace mayfly::proxy

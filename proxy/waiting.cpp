#include "proxy/waiting.h"

#include <sys/timerfd.h>

#include <algorithm>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <list>
#include <map>

namespace mayfly::proxy {
namespace {

namespace asio = boost::asio;
using Descriptor = asio::posix::stream_descriptor;

constexpr std::size_t blocking_threads = 8;

asio::io_context& loop() {
  static asio::io_context context(1);
  return context;
}

// A task in one wait. Whatever wakes it first counts.
struct Sleeper {
  void wake() {
    if (resume) std::exchange(resume, nullptr)();
  }

  std::function<void()> resume;
};

// Every deadline, on one timerfd that is off while there is none. Asio's own timers, once used, would
// wake the process every five minutes for ever.
class Alarm {
 public:
  Alarm() : timer_(loop(), ::timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC)) { listen(); }

  Task<> sleep(Sleeper& sleeper, Deadline deadline) {
    const auto place = sleepers_.emplace(deadline, &sleeper);
    set();
    const auto park = [&sleeper](auto handler) {
      sleeper.resume = [parked = std::make_shared<decltype(handler)>(std::move(handler))] {
        asio::post(loop(), std::move(*parked));
      };
    };
    co_await asio::async_initiate<decltype(asio::use_awaitable), void()>(park, asio::use_awaitable);
    sleepers_.erase(place);
    set();
  }

 private:
  void listen() {
    timer_.async_read_some(asio::buffer(&rings_, sizeof rings_), [this](const auto&, std::size_t) {
      set_for_ = Deadline::min();  // each that wakes sets it anew
      const auto due = sleepers_.upper_bound(Clock::now());
      for (auto next = sleepers_.begin(); next != due; ++next) next->second->wake();
      listen();
    });
  }

  void set() {
    const Deadline first = sleepers_.empty() ? no_deadline : sleepers_.begin()->first;
    if (std::exchange(set_for_, first) == first) return;
    const auto ns = first == no_deadline ? 0 : std::chrono::nanoseconds(first.time_since_epoch()).count();
    const itimerspec when{.it_value = {ns / std::nano::den, ns % std::nano::den}};
    ::timerfd_settime(timer_.native_handle(), TFD_TIMER_ABSTIME, &when, nullptr);
  }

  Descriptor timer_;
  std::multimap<Deadline, Sleeper*> sleepers_;
  Deadline set_for_ = no_deadline;
  std::uint64_t rings_ = 0;
};

Alarm& alarm() {
  static Alarm only;
  return only;
}

// Sleeps at the end of the line, until woken there or the deadline.
Task<> wait_in(std::list<Sleeper>& line, Deadline deadline) {
  const auto place = line.emplace(line.end());
  co_await alarm().sleep(*place, deadline);
  line.erase(place);
}

// Lends a descriptor to Asio for one wait.
class Watch {
 public:
  Watch(const pollfd& wait, const std::shared_ptr<Sleeper>& sleeper) : descriptor_(loop(), wait.fd) {
    const auto wake = [sleeper](const boost::system::error_code&) { sleeper->wake(); };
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
  const auto sleeper = std::make_shared<Sleeper>();
  std::list<Watch> watches;
  for (const pollfd& wait : waits) {
    if (wait.fd >= 0 && wait.events != 0) watches.emplace_back(wait, sleeper);
  }
  co_await alarm().sleep(*sleeper, deadline);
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
      for (Sleeper& waiter : state->waiters) waiter.wake();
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
  std::size_t taken = 0;  // with those that wait
  std::list<Sleeper> waiters;
};

Turns::Turns(std::size_t at_once) : state_(std::make_shared<State>(State{.at_once = at_once})) {}

Task<> Turns::take(Deadline deadline) {
  if (++state_->taken <= state_->at_once) co_return;
  co_await wait_in(state_->waiters, deadline);
}

void Turns::give_back() {
  --state_->taken;
  const auto is_asleep = [](const Sleeper& waiter) { return waiter.resume != nullptr; };
  const auto next = std::ranges::find_if(state_->waiters, is_asleep);
  if (next != state_->waiters.end()) next->wake();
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

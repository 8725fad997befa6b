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
using Timer = std::shared_ptr<asio::steady_timer>;

constexpr std::size_t blocking_threads = 8;

asio::io_context& loop() {
  static asio::io_context context(1);
  return context;
}

// Cancelling the timer is what wakes its task.
Task<> expiry(asio::steady_timer& timer) {
  boost::system::error_code cancelled;
  co_await timer.async_wait(asio::redirect_error(asio::use_awaitable, cancelled));
}

// Lends a descriptor to Asio for one wait.
class Watch {
 public:
  Watch(const pollfd& wait, const Timer& timer) : descriptor_(loop(), wait.fd) {
    const auto wake = [timer](const boost::system::error_code&) { timer->cancel(); };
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
  const auto timer = std::make_shared<asio::steady_timer>(loop(), deadline);
  std::list<Watch> watches;
  for (const pollfd& wait : waits) {
    if (wait.fd >= 0 && wait.events != 0) watches.emplace_back(wait, timer);
  }
  co_await expiry(*timer);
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
  std::list<asio::steady_timer*> waiters;
};

Completion::Completion() : state_(std::make_shared<State>()) {}

void Completion::complete_after(std::function<void()> work) {
  static asio::thread_pool threads(blocking_threads);
  asio::post(threads, [state = state_, work = std::move(work)] {
    work();
    asio::post(loop(), [state] {
      state->complete = true;
      for (auto* waiter : state->waiters) waiter->cancel();
    });
  });
}

Task<bool> Completion::wait(Deadline deadline) const {
  const auto state = state_;
  if (state->complete) co_return true;
  asio::steady_timer timer(loop(), deadline);
  const auto place = state->waiters.insert(state->waiters.end(), &timer);
  co_await expiry(timer);
  state->waiters.erase(place);
  co_return state->complete;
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

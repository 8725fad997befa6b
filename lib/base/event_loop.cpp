#include "lib/base/event_loop.h"

#include <array>

namespace mayfly {

EventLoop::Watch& EventLoop::Watch::operator=(Watch&& other) noexcept {
  reset();
  loop_ = std::exchange(other.loop_, nullptr);
  id_ = other.id_;
  fd_ = other.fd_;
  events_ = other.events_;
  return *this;
}

Result<> EventLoop::Watch::set_events(std::uint32_t events) {
  if (loop_ == nullptr || events == events_) return {};
  const int operation = events == 0 ? EPOLL_CTL_DEL : events_ == 0 ? EPOLL_CTL_ADD : EPOLL_CTL_MOD;
  epoll_event event{.events = events, .data = {.u64 = id_}};
  TRY(check(::epoll_ctl(loop_->epoll_.get(), operation, fd_, &event), "cannot watch a descriptor"));
  events_ = events;
  return {};
}

void EventLoop::Watch::reset() {
  if (loop_ == nullptr) return;
  (void)set_events(0);
  std::exchange(loop_, nullptr)->handlers_.erase(id_);
}

Result<std::unique_ptr<EventLoop>> EventLoop::create() {
  auto loop = std::make_unique<EventLoop>();
  loop->epoll_ = TRY(own(::epoll_create1(EPOLL_CLOEXEC), "cannot create an epoll set"));
  return loop;
}

Result<EventLoop::Watch> EventLoop::watch(int fd, std::uint32_t events, Handler handler) {
  Watch watch;
  watch.loop_ = this;
  watch.id_ = next_id_++;
  watch.fd_ = fd;
  TRY(watch.set_events(events));
  handlers_.emplace(watch.id_, std::make_shared<Handler>(std::move(handler)));
  return watch;
}

Result<> EventLoop::run_once(Deadline deadline) {
  std::array<epoll_event, 32> events;
  const int count = ::epoll_wait(epoll_.get(), events.data(), events.size(), poll_timeout(deadline));
  if (count < 0 && errno != EINTR) return fail_errno("cannot wait for events");
  for (int i = 0; i < count; ++i) {
    const std::uint64_t id = events[i].data.u64;
    const auto found = handlers_.find(id);
    if (found == handlers_.end()) continue;
    const auto handler = found->second;  // outlives a watch that the handler destroys
    (*handler)(events[i].events);
  }
  return {};
}

}  // namespace mayfly

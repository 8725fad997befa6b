// A single-threaded epoll loop. Once created it needs only epoll_ctl and epoll_wait.
#pragma once

#include <sys/epoll.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <unordered_map>

#include "lib/base/fd.h"

namespace mayfly {

class EventLoop {
 public:
  using Handler = std::function<void(std::uint32_t events)>;

  // Keeps a handler registered. Destroy it before its descriptor closes and before the loop goes.
  // A handler may destroy any watch, its own too.
  class Watch {
   public:
    Watch() = default;
    Watch(Watch&& other) noexcept { *this = std::move(other); }
    Watch& operator=(Watch&& other) noexcept;
    ~Watch() { reset(); }

    // With no events the descriptor leaves the epoll set, so a hang-up cannot spin the loop.
    Result<> set_events(std::uint32_t events);
    void reset();

   private:
    friend class EventLoop;
    EventLoop* loop_ = nullptr;
    std::uint64_t id_ = 0;
    int fd_ = -1;
    std::uint32_t events_ = 0;
  };

  static Result<std::unique_ptr<EventLoop>> create();

  // Level-triggered. Fails with EPERM for what epoll refuses: regular files and /dev/null.
  Result<Watch> watch(int fd, std::uint32_t events, Handler handler);

  // Waits for one batch of events, a signal or the deadline, and runs the handlers.
  Result<> run_once(Deadline deadline = no_deadline);

 private:
  Fd epoll_;
  std::uint64_t next_id_ = 1;
  std::unordered_map<std::uint64_t, std::shared_ptr<Handler>> handlers_;
};

}  // namespace mayfly

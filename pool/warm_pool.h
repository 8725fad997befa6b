// The VMs that are restored, jailed and waiting for a task, and the thread that replaces them.
#pragma once

#include <condition_variable>
#include <deque>
#include <list>
#include <mutex>
#include <set>
#include <thread>

#include "pool/config.h"
#include "sandbox/start.h"

namespace mayfly::pool {

class WarmPool final : public WarmSource {
 public:
  WarmPool(const Host& host, const std::vector<WarmSpec>& specs, Notify notify);
  ~WarmPool() override { close(); }

  // A prewarmed VM differs only in its caches, so it also serves a shape that asks for no prewarming.
  std::optional<Vm> take(const rootfs::Image& image, const Shape& shape) override;
  void put_back(Vm vm) override;

  // On a host with one or two CPUs, a refill would take the CPU from the start that made it necessary.
  // There, none begins while the token lives, for `longest` at most, and one under way skips its rehearsal.
  std::shared_ptr<void> pause_refill(Duration longest);

  std::size_t size();

  // No further refill begins.
  void stop_refill();

  // Waits for a refill that is under way, and destroys every VM.
  void close();

 private:
  // The VMs of one entry of the configuration.
  struct Group {
    WarmSpec spec;
    std::size_t index = 0;
    std::list<Vm> waiting;
    Deadline retry_at{};
    Duration back_off{};
  };

  struct Refill {
    Group& group;
    std::stop_source cut_short;  // ends its rehearsal
    bool is_awaited = false;
  };

  // Those of exactly this shape come first.
  std::vector<Group*> groups_for(const Shape& shape);
  std::optional<Vm> take_from(Group& group, const rootfs::Image& image);
  void refill();
  void refill_one(Group& group, std::unique_lock<std::mutex>& lock);
  Group* emptiest_group(Deadline& next);
  Result<Vm> make(const Group& group, const std::stop_token& cut_short) const;
  void add_to_its_group(Vm vm);
  void discard_unusable(Group& group, const rootfs::Image* current);

  const Host& host_;
  const Notify notify_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Group> groups_;
  std::list<Vm> discarded_;         // destroyed by the thread, since that takes a while
  std::shared_ptr<Refill> refill_;  // the one under way
  std::multiset<Deadline> pauses_;  // when each runs out
  bool closed_ = false;
  std::jthread thread_;
};

}  // namespace mayfly::pool

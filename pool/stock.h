// The VMs that are restored, jailed and waiting for a task, and the thread that replaces them.
#pragma once

#include <condition_variable>
#include <deque>
#include <list>
#include <mutex>
#include <set>
#include <thread>

#include "pool/config.h"

namespace mayfly::pool {

class Stock {
 public:
  struct Waiting {
    ReadyMachine vm;
    std::string image_id;
    std::size_t shelf = 0;
  };

  Stock(const Host& host, const std::vector<WarmSpec>& specs, Notify notify);
  ~Stock() { close(); }

  // Empty on a miss. A prewarmed VM differs only in its caches, so it also serves a shape that asks for none.
  std::optional<Waiting> take(const rootfs::Image& image, const Shape& shape);

  // For a VM that was taken but never claimed, and so has seen nothing of any task.
  void put_back(Waiting waiting);

  // On a host with few CPUs, no refill begins while the token lives, for `longest` at most, and one
  // that is under way is cut short.
  std::shared_ptr<void> pause_refill(Duration longest);

  std::size_t size();

  // No further refill begins.
  void stop_refill();

  // Waits for a refill that is under way, and destroys every VM.
  void close();

 private:
  struct Shelf {
    WarmSpec spec;
    std::size_t index = 0;
    std::list<Waiting> waiting;
    Deadline retry_at{};
    Duration back_off{};
  };

  struct Refill {
    Shelf& shelf;
    std::stop_source hurry;  // ends its rehearsal
    bool is_awaited = false;
  };

  // Those of exactly this shape come first.
  std::vector<Shelf*> shelves_for(const Shape& shape);
  std::optional<Waiting> take_from(Shelf& shelf, const rootfs::Image& image);
  void refill();
  void add_to(Shelf& shelf, std::unique_lock<std::mutex>& lock);
  Shelf* neediest(Deadline& next);
  Result<Waiting> make(const Shelf& shelf, const std::stop_token& hurry) const;
  void shelve(Waiting waiting);
  void set_aside(Shelf& shelf, const rootfs::Image* current);

  const Host& host_;
  const Notify notify_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Shelf> shelves_;
  std::list<Waiting> spoilt_;       // destroyed by the thread, since that takes a while
  std::shared_ptr<Refill> refill_;  // the one under way
  std::multiset<Deadline> pauses_;
  bool closed_ = false;
  std::jthread thread_;
};

}  // namespace mayfly::pool

#include "devices/rate_limiter.h"

#include <thread>

#include "devices/net.h"
#include "devices/rng.h"
#include "tests/unit/checks.h"
#include "tests/unit/devices/backings.h"
#include "tests/unit/devices/driver.h"

namespace mayfly::devices {
namespace {

using namespace std::chrono_literals;

constexpr Deadline start(1000h);
constexpr Deadline at_once{};
constexpr std::uint64_t an_hour = 3'600'000;

RateLimit bytes(std::uint64_t size, std::uint64_t refill_time_ms) {
  return {.bandwidth = BucketConfig{size, refill_time_ms}};
}

RateLimit ops(std::uint64_t size, std::uint64_t refill_time_ms) {
  return {.ops = BucketConfig{size, refill_time_ms}};
}

TEST_CASE("bucket: it starts full, refills evenly and saves no more than its size") {
  TokenBucket bucket({.size = 100, .refill_time_ms = 50});
  CHECK(bucket.take(100, start) == at_once);
  CHECK(bucket.take(20, start + 10ms) == at_once);
  CHECK(bucket.take(20, start + 10ms) == start + 20ms);
  CHECK(bucket.take(102, start + 1h) == start + 1h + 1ms);
}

TEST_CASE("bucket: the burst is spent first, and only once") {
  TokenBucket bucket({.size = 100, .refill_time_ms = 100, .one_time_burst = 1000});
  CHECK(bucket.take(990, start) == at_once);
  CHECK(bucket.take(115, start) == start + 5ms);
  CHECK(bucket.take(101, start + 1h) == start + 1h + 1ms);
}

TEST_CASE("bucket: a clock that seems to go back gives nothing twice") {
  TokenBucket bucket({.size = 100, .refill_time_ms = 100});
  bucket.take(100, start);
  CHECK(bucket.take(10, start - 50ms) == start + 10ms);
  CHECK(bucket.take(10, start) == start + 20ms);
}

TEST_CASE("bucket: no debt wraps round") {
  TokenBucket slowest({.size = 1, .refill_time_ms = INT64_MAX});
  for (int round = 0; round < 3; ++round) CHECK(slowest.take(UINT64_MAX, start) > start + 800'000h);
  TokenBucket fastest({.size = INT64_MAX, .refill_time_ms = 1, .one_time_burst = INT64_MAX});
  CHECK(fastest.take(UINT32_MAX, start) == at_once);
}

TEST_CASE("throttle: the rate holds for requests of any size, though every wake-up is late") {
  for (const std::uint64_t size : {1, 1500, 100'000, 4'000'000}) {
    CAPTURE(size);
    Throttle throttle(bytes(100'000, 100));
    Deadline now = start;
    const std::uint64_t total = std::max<std::uint64_t>(200 * size, 300'000);
    for (std::uint64_t sent = 0; sent < total; sent += size) {
      while (const auto due = throttle.hold(size, nullptr, now)) now = *due + 3ms;
    }
    const auto ideal = std::chrono::microseconds(total - 100'000);
    CHECK(now - start >= ideal - 1us);
    CHECK(now - start <= ideal + 4ms);
  }
}

TEST_CASE("throttle: a request waits for the slowest of its buckets, and is charged once") {
  Throttle throttle({BucketConfig{100, 100}, BucketConfig{1, 30}});
  RateLimiter shared(bytes(100, 200));
  CHECK_FALSE(throttle.hold(100, &shared, start));
  CHECK(throttle.hold(10, &shared, start) == start + 30ms);
  CHECK(throttle.hold(10, &shared, start + 29ms) == start + 30ms);
  CHECK_FALSE(throttle.hold(10, &shared, start + 30ms));
  CHECK(throttle.hold(55, &shared, start + 30ms) == start + 130ms);
}

TEST_CASE("throttle: a request that changes while it waits pays again") {
  Throttle throttle;
  RateLimiter reads(bytes(100, 100)), writes(bytes(1, 1));
  CHECK(throttle.hold(101, &reads, start) == start + 1ms);
  SUBCASE("its size") { CHECK(throttle.hold(5000, &reads, start + 1ms) == start + 5001ms); }
  SUBCASE("its direction") { CHECK(throttle.hold(101, &writes, start + 1ms) == start + 101ms); }
}

TEST_CASE("throttle: a change replaces only the buckets that it names") {
  Throttle throttle({BucketConfig{1, an_hour}, BucketConfig{2, 20}});
  CHECK(throttle.hold(2, nullptr, start) > start + 59min);
  throttle.change(bytes(0, 0));
  CHECK_FALSE(throttle.hold(2, nullptr, start));
  CHECK(throttle.hold(2, nullptr, start) == start + 10ms);
  throttle.change(ops(2, 0));
  CHECK_FALSE(throttle.limits());
}

struct Drive {
  explicit Drive(const RateLimit& limit = {}) : driver(make(limit)) { driver.start(); }

  std::unique_ptr<Block> make(const RateLimit& limit) {
    auto made = std::make_unique<Block>(Block::Options{.rate_limit = limit}, disk_of(std::string(512, 'd')));
    block = made.get();
    return made;
  }
  void share(const Block::SharedLimiters& limiters) {
    driver.transport().reconfigure([&] { block->share_limiters(limiters); });
    driver.settle();
  }
  bool reads() { return driver.request(0, {{block_header(VIRTIO_BLK_T_IN)}, room(513)}).has_value(); }
  bool writes() {
    const Piece request{block_header(VIRTIO_BLK_T_OUT) + std::string(512, 'w')};
    return driver.request(0, {request, room(1)}).has_value();
  }

  Block* block = nullptr;
  Driver driver;
};

TEST_CASE("block: a held request stays in its queue, and so survives a snapshot") {
  Drive drive(bytes(1024, an_hour));
  CHECK(drive.reads());
  CHECK(drive.writes());
  CHECK_FALSE(drive.reads());
  CHECK(drive.driver.is_idle());
  CHECK(drive.driver.transport().serve_held_requests() > after(20min));
  SUBCASE("the limit is lifted") {
    drive.driver.transport().reconfigure([&] { drive.block->change_rate_limit(bytes(0, 0)); });
  }
  SUBCASE("a clone goes on") { must(drive.driver.restore(drive.make({}), drive.driver.transport().save())); }
  drive.driver.settle();
  CHECK(drive.driver.take(0).value().size == 513);
  CHECK(drive.driver.transport().serve_held_requests() == no_deadline);
}

TEST_CASE("block: a held request is served when its time comes, with no word from the guest") {
  Drive drive(ops(1, 200));
  CHECK(drive.reads());
  const bool was_served_at_once = drive.reads();  // only on a very busy machine
  for (Deadline due; (due = drive.driver.transport().serve_held_requests()) != no_deadline;)
    std::this_thread::sleep_until(due);
  CHECK(was_served_at_once != drive.driver.take(0).has_value());
}

TEST_CASE("block: drives share one limiter for reads and another for writes") {
  const Block::SharedLimiters shared{std::make_shared<RateLimiter>(bytes(512, an_hour)),
                                     std::make_shared<RateLimiter>(bytes(1024, an_hour))};
  Drive first, second;
  first.share(shared);
  second.share(shared);
  CHECK(first.reads());
  CHECK(first.writes());
  CHECK(second.writes());
  CHECK_FALSE(second.reads());
  CHECK_FALSE(first.writes());
  first.share({});
  CHECK(first.driver.take(0));
}

TEST_CASE("net: each direction has its own limit, and a held frame is not lost") {
  constexpr std::size_t receive = 0, transmit = 1;
  const std::string frame = std::string(sizeof(NetHeader), '\0') + std::string(100, 'x');
  Fd wire;
  auto made = std::make_unique<Net>(
      Net::Options{.rx_limit = bytes(200, an_hour), .tx_limit = ops(1, an_hour)}, make_tap(wire));
  Net& net = *made;
  Driver driver(std::move(made));
  driver.start();
  CHECK(driver.request(transmit, {{frame}}));
  CHECK_FALSE(driver.request(transmit, {{frame}}));
  CHECK(driver.transport().counters().sent_bytes == 100);

  for (int count = 0; count < 3; ++count) must(write_all(wire.get(), frame));
  driver.settle();
  // Each of these waits for a buffer first, and must not be charged again for that.
  CHECK(driver.request(receive, {room(200)}));
  CHECK(driver.request(receive, {room(200)}));
  CHECK_FALSE(driver.request(receive, {room(200)}));
  CHECK(driver.is_idle());

  driver.transport().reconfigure([&] { net.change_rate_limits(bytes(0, 0), {}); });
  driver.settle();
  CHECK(driver.take(receive).value().size == frame.size());
  CHECK_FALSE(driver.take(transmit));
}

TEST_CASE("rng: its limit holds") {
  Driver driver(std::make_unique<Rng>(bytes(64, an_hour)));
  driver.start();
  CHECK(driver.request(0, {room(64)}).value().size == 64);
  CHECK_FALSE(driver.request(0, {room(8)}));
}

}  // namespace
}  // namespace mayfly::devices

// Token buckets with Firecracker's parameters. Nothing here reads a clock or waits: the caller gives the
// time, and is told when its request may go.
#pragma once

#include <cstdint>
#include <mutex>
#include <optional>

#include "lib/base/deadline.h"

namespace mayfly::devices {

struct BucketConfig {
  std::uint64_t size = 0;
  std::uint64_t refill_time_ms = 0;  // from empty to full
  std::uint64_t one_time_burst = 0;  // spent first, and never refilled

  bool limits() const { return size != 0 && refill_time_ms != 0; }
};

// As a change, a missing bucket stays as it is, and one that limits nothing is taken away.
struct RateLimit {
  std::optional<BucketConfig> bandwidth;  // its tokens are bytes
  std::optional<BucketConfig> ops;        // its tokens are requests or frames

  void change(const RateLimit& changes);
  bool is_empty() const { return !bandwidth && !ops; }
  bool limits() const { return (bandwidth && bandwidth->limits()) || (ops && ops->limits()); }
};

// It starts full.
class TokenBucket {
 public:
  explicit TokenBucket(const BucketConfig& config);

  // Takes the tokens, on credit if there are too few, and returns when the debt will have been paid. So a
  // request may be larger than the bucket, and those who share a bucket are served in the order they came.
  Deadline take(std::uint64_t count, Clock::time_point now);

 private:
  double size_;
  double tokens_per_ms_;
  double tokens_;
  std::uint64_t burst_;
  Clock::time_point counted_at_{};
};

// A bucket for bytes and one for operations. Several threads may share it.
class RateLimiter {
 public:
  explicit RateLimiter(const RateLimit& limit = {}) { change(limit); }

  void change(const RateLimit& changes);
  bool limits() const;

  // Charges one operation, and returns when it may go.
  Deadline charge(std::uint64_t bytes, Clock::time_point now);

 private:
  mutable std::mutex mutex_;
  std::optional<TokenBucket> bandwidth_;
  std::optional<TokenBucket> ops_;
};

// One queue's own limiter, and what the request at the head of that queue has paid.
class Throttle {
 public:
  explicit Throttle(const RateLimit& limit = {}) : own_(limit) {}

  // Both make the waiting request pay again, at the new rate.
  void change(const RateLimit& changes);
  void forget_payment() { paid_.reset(); }

  bool limits() const { return own_.limits(); }

  // Empty if the request may go now. Otherwise it must stay in its queue, and ask again at the time that is
  // returned. It is charged only once, to `shared` as well unless that is null.
  std::optional<Deadline> hold(std::uint64_t bytes, RateLimiter* shared, Clock::time_point now);

 private:
  struct Payment {
    std::uint64_t bytes;
    const RateLimiter* shared;
    Deadline due;
  };

  RateLimiter own_;
  std::optional<Payment> paid_;
};

}  // namespace mayfly::devices

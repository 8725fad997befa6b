#include "devices/rate_limiter.h"

namespace mayfly::devices {
namespace {

using Milliseconds = std::chrono::duration<double, std::milli>;

// A guest can run up any debt. Without a cap, the time to pay it would overflow into the past.
constexpr Milliseconds longest_wait = std::chrono::years(100);

// `Bucket` is a bucket or its configuration.
template <typename Bucket>
void change_bucket(std::optional<Bucket>& bucket, const std::optional<BucketConfig>& change) {
  if (change) bucket = change->limits() ? std::optional(Bucket(*change)) : std::nullopt;
}

}  // namespace

void RateLimit::change(const RateLimit& changes) {
  change_bucket(bandwidth, changes.bandwidth);
  change_bucket(ops, changes.ops);
}

TokenBucket::TokenBucket(const BucketConfig& config)
    : size_(static_cast<double>(config.size)),
      tokens_per_ms_(size_ / static_cast<double>(config.refill_time_ms)),
      tokens_(size_),
      burst_(config.one_time_burst) {}

Deadline TokenBucket::take(std::uint64_t count, Clock::time_point now) {
  // Threads that share the bucket may arrive in another order than they read the clock.
  now = std::max(now, counted_at_);
  tokens_ = std::min(size_, tokens_ + Milliseconds(now - counted_at_).count() * tokens_per_ms_);
  counted_at_ = now;
  const std::uint64_t from_burst = std::min(count, burst_);
  burst_ -= from_burst;
  tokens_ -= static_cast<double>(count - from_burst);
  if (tokens_ >= 0) return {};
  const Milliseconds wait = std::min(Milliseconds(-tokens_ / tokens_per_ms_), longest_wait);
  return now + std::chrono::ceil<Clock::duration>(wait);
}

void RateLimiter::change(const RateLimit& changes) {
  const std::lock_guard lock(mutex_);
  change_bucket(bandwidth_, changes.bandwidth);
  change_bucket(ops_, changes.ops);
}

bool RateLimiter::limits() const {
  const std::lock_guard lock(mutex_);
  return bandwidth_ || ops_;
}

Deadline RateLimiter::charge(std::uint64_t bytes, Clock::time_point now) {
  const std::lock_guard lock(mutex_);
  return std::max(bandwidth_ ? bandwidth_->take(bytes, now) : Deadline(),
                  ops_ ? ops_->take(1, now) : Deadline());
}

void Throttle::change(const RateLimit& changes) {
  if (changes.is_empty()) return;
  own_.change(changes);
  forget_payment();
}

std::optional<Deadline> Throttle::hold(std::uint64_t bytes, RateLimiter* shared, Clock::time_point now) {
  // A waiting request lies in the guest's memory. A guest that pays for a small one, and then makes it
  // larger or turns it round, pays again.
  if (!paid_ || paid_->bytes != bytes || paid_->shared != shared) {
    const Deadline shared_due = shared != nullptr ? shared->charge(bytes, now) : Deadline();
    paid_ = Payment{bytes, shared, std::max(own_.charge(bytes, now), shared_due)};
  }
  if (now < paid_->due) return paid_->due;
  paid_.reset();
  return std::nullopt;
}

}  // namespace mayfly::devices

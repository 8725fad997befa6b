// A bound on how many of something may exist at once. Any thread may call it.
#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "lib/base/error_kind.h"

namespace mayfly {

class Quota {
 public:
  // Room for one, until its last copy is destroyed. It must not outlive the quota.
  using Room = std::shared_ptr<void>;

  using Take = std::function<Result<Room>()>;

  // `what` is a plural, for the error. Whatever is taken from this is taken from `wider` too.
  Quota(std::size_t most, const char* what, Take wider = {})
      : most_(most), what_(what), wider_(std::move(wider)) {}

  // Before any other thread uses it.
  void count_against(Take wider) { wider_ = std::move(wider); }
  std::size_t used() const { return used_; }

  // Fails as `full`.
  Result<Room> take() {
    Room outer = wider_ ? TRY(wider_()) : nullptr;
    const bool fits = ++used_ <= most_;
    Room room(this, [this, outer = std::move(outer)](void*) { --used_; });
    if (!fits) return fail(ErrorKind::full, "there are {} {} already", most_, what_);
    return room;
  }

 private:
  const std::size_t most_;
  const char* const what_;
  Take wider_;
  std::atomic<std::size_t> used_ = 0;
};

}  // namespace mayfly

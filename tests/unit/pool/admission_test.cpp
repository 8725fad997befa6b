#include "pool/admission.h"

#include <future>

#include "lib/base/error_kind.h"
#include "tests/unit/checks.h"

namespace mayfly::pool {
namespace {

using namespace std::chrono_literals;

std::uint64_t plenty() { return UINT64_MAX; }

std::future<Result<Admission::Slot>> join_queue(Admission& admission, std::uint64_t memory) {
  const std::size_t ahead = admission.load().queued;
  auto entered = std::async(std::launch::async, [&admission, memory] { return admission.enter(memory); });
  while (admission.load().queued == ahead) std::this_thread::sleep_for(1ms);
  return entered;
}

TEST_CASE("a slot's room comes back with it") {
  Admission admission({.sandboxes = 2, .memory = 3 * GiB, .queue_timeout = 0s}, plenty);
  CHECK(admission.enter(4 * GiB).error().kind == ErrorKind::past_ceiling);
  auto large = must(admission.enter(2 * GiB));
  CHECK(fails_with(admission.enter(2 * GiB), "(max_memory)"));
  const auto small = must(admission.enter(MiB));
  CHECK(fails_with(admission.enter(MiB), "(max_sandboxes)"));
  large.reset();
  CHECK(admission.load().memory == MiB);
  CHECK(admission.enter(2 * GiB));
}

TEST_CASE("a host that is short of memory takes only a lone sandbox") {
  Admission admission({.queue_timeout = 0s}, [] { return GiB; });
  const auto lone = must(admission.enter(8 * GiB));
  CHECK(admission.enter(2 * GiB).error().kind == ErrorKind::full);
  CHECK(admission.enter(GiB));
}

TEST_CASE("a small request does not overtake a large one") {
  Admission admission({.memory = 3 * GiB, .queue_timeout = 10min}, plenty);
  auto first = must(admission.enter(2 * GiB));
  auto large = join_queue(admission, 3 * GiB);
  auto small = join_queue(admission, GiB);
  first.reset();
  auto second = must(large.get());
  CHECK(admission.load().queued == 1);
  second.reset();
  CHECK(small.get());
}

TEST_CASE("closing turns the queue away, and tells when the last slot is back") {
  Admission admission({.sandboxes = 1, .queue_timeout = 10min}, plenty);
  auto slot = must(admission.enter(GiB));
  auto waiting = join_queue(admission, GiB);
  bool empty = false;
  admission.close([&] { empty = true; });
  CHECK(waiting.get().error().kind == ErrorKind::unavailable);
  CHECK(!empty);
  slot.reset();
  CHECK(empty);
  CHECK(admission.enter(GiB).error().kind == ErrorKind::unavailable);
}

}  // namespace
}  // namespace mayfly::pool

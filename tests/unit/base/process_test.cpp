#include "lib/base/process.h"

#include <sys/resource.h>

#include "tests/unit/checks.h"

namespace mayfly {
namespace {

// Spawns a program while the process may open only so many more descriptors.
Result<Process> spawn_with_room_for(int descriptors) {
  rlimit usual{};
  REQUIRE(::getrlimit(RLIMIT_NOFILE, &usual) == 0);
  const int first_free = must(make_event()).get();
  const rlimit tight{static_cast<rlim_t>(first_free + descriptors), usual.rlim_max};
  REQUIRE(::setrlimit(RLIMIT_NOFILE, &tight) == 0);
  auto process = Process::spawn({.argv = {"true"}, .fds = {}});
  REQUIRE(::setrlimit(RLIMIT_NOFILE, &usual) == 0);
  return process;
}

TEST_CASE("a program is not started unless there is a descriptor to watch it with") {
  CHECK(fails_with(spawn_with_room_for(0), "cannot run true: too many open files"));
  CHECK(must(must(spawn_with_room_for(1)).wait()) == 0);
}

}  // namespace
}  // namespace mayfly

#include <sys/statvfs.h>

#include "lib/base/units.h"
#include "sandbox/machine/leftovers.h"
#include "sandbox/machine/scratch.h"
#include "tests/unit/checks.h"

namespace mayfly {
namespace {

TEST_CASE("promises add up while they live, and ids are none") {
  const TempFolder folder;
  const Home home{.run = folder.path()};
  const LiveId id = must(LiveId::create(home));
  std::vector<DiskPromise> promises;
  for (std::uint64_t size = 1; size <= 50; ++size)
    promises.push_back(must(DiskPromise::make(home, size * GiB)));
  CHECK(must(promises[0].total()) == 1275 * GiB);
  promises.resize(3);
  CHECK(must(promises[2].total()) == 6 * GiB);
}

TEST_CASE("the promise that goes past the free space gets a warning") {
  const TempFolder folder;
  const Home home{.run = folder.path()};
  struct statvfs filesystem {};
  REQUIRE(::statvfs(home.run.c_str(), &filesystem) == 0);
  const std::uint64_t two_thirds = filesystem.f_bavail * filesystem.f_frsize / 3 * 2;
  const DiskPromise first = must(DiskPromise::make(home, two_thirds));
  CHECK_FALSE(must(first.warning()));
  const DiskPromise second = must(DiskPromise::make(home, two_thirds));
  CHECK(must(second.warning()).value().find(home.run + " has only") != std::string::npos);
}

}  // namespace
}  // namespace mayfly

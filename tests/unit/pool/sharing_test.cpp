// How the pool divides what its tenants share.
#include <nlohmann/json.hpp>
#include <random>

#include "pool/governor.h"
#include "tests/unit/checks.h"

namespace mayfly::pool {
namespace {

TEST_CASE("whatever the others take, a tenant has its guarantee, and the sum stays within the total") {
  std::mt19937 dice(6);  // NOLINT(bugprone-random-generator-seed): a failure must repeat
  for (int round = 0; round < 500; ++round) {
    const Shares shares{100 + dice() % 10'000, 1 + dice() % 6};
    Uses uses;
    for (int step = 0; step < 20; ++step) {
      const std::size_t party = dice() % (shares.tenants + 1);
      const std::string name = party == 0 ? "" : std::to_string(party);
      const std::uint64_t limit = shares.limit_for(name, uses);
      REQUIRE(limit >= shares.guarantee());
      uses[name] = dice() % 2 == 0 ? limit : dice() % (limit + 1);
      std::uint64_t sum = 0;
      for (const auto& [tenant, used] : uses) sum += used;
      REQUIRE(sum <= shares.total);
    }
  }
  CHECK(Shares{100, 0}.limit_for("", {}) == 100);
}

TEST_CASE("a tenant at its share is refused, another is not, and what is freed can be taken again") {
  SharedResource memory("memory", 120);
  memory.set_tenants(2);
  auto first = memory.open("ann");
  const auto second = memory.open("ann");
  must(first->grow(70));
  must(memory.check_spare("ann"));
  must(second->grow(10));
  CHECK(fails_with(second->grow(1), "ann has all of its share of memory"));
  CHECK(memory.check_spare("ann").error().kind == ErrorKind::full);
  must(memory.open("bob")->grow(20));
  first.reset();
  must(second->grow(500));
  CHECK(!memory.open("ann")->grow(1));
}

TEST_CASE("writes are slowed only where the disks could pass max_disk, and stall past it") {
  CHECK(!write_rate_for(10 * GiB, GiB, 9 * GiB, 5));
  CHECK(write_rate_for(10 * GiB, 2 * GiB, 9 * GiB, 4) == GiB);
  CHECK(write_rate_for(GiB, GiB, GiB, 1) == 64 * KiB);
  CHECK(write_rate_for(GiB, GiB + GiB / 16, GiB, 1) == HostShare::stalled_rate);
}

TEST_CASE("one large log costs no other its place, and one that must stay takes no room") {
  const auto trimmed = [](std::vector<StoredLog> logs) {
    std::string removed;
    trim_logs(std::move(logs), 160, [&](const StoredLog& log) {
      if (log.path != "live") removed += log.path;
      return log.path != "live";
    });
    return removed;
  };
  CHECK(trimmed({{"a", 10}, {"b", 10}, {"large", 150}, {"c", 10}}) == "large");
  CHECK(trimmed({{"a", 10}, {"live", 1000}}).empty());
  std::vector<StoredLog> many;
  for (char name = 'a'; name < 'a' + 18; ++name) many.push_back({{name}, 10});
  CHECK(trimmed(many) == "ab");
}

TEST_CASE("JSON with too many values is refused before any is built") {
  CHECK(parse_json(R"([1, {"a": ",,,,[[[["}, 3])", 4));
  CHECK(fails_with(parse_json("[{}, {}, {}]", 4), "more than 4 values"));
}

}  // namespace
}  // namespace mayfly::pool

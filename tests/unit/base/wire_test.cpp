#include "lib/base/wire.h"

#include <map>
#include <set>
#include <vector>

#include "tests/unit/checks.h"

namespace mayfly {
namespace {

using namespace std::literals;

struct Sample {
  std::int64_t number = 0;
  std::string bytes;
  std::map<std::string, std::vector<int>, std::less<>> table;
  std::set<std::string> names;
  std::optional<bool> maybe;
  void fields(auto& visit) { visit(number, bytes, table, names, maybe); }
  bool operator==(const Sample&) const = default;
};

TEST_CASE("a message reads back whole, and no part of it reads at all") {
  const Sample sample{-1, "\0\xff"s, {{"a", {1, 2}}, {"", {}}}, {"x", "y"}, false};
  const std::string bytes = wire::encode(sample);
  CHECK(must(wire::decode<Sample>(bytes)) == sample);
  CHECK(must(wire::decode<Sample>(wire::encode(Sample{}))) == Sample{});
  for (std::size_t size = 0; size < bytes.size(); ++size) CHECK(!wire::decode<Sample>(bytes.substr(0, size)));
  CHECK(!wire::decode<Sample>(bytes + "x"));
}

TEST_CASE("a false count is refused without being allocated") {
  CHECK(!wire::decode<std::vector<std::string>>(wire::encode(UINT64_MAX)));
  CHECK(!wire::decode<std::string>(wire::encode(UINT64_MAX)));
}

}  // namespace
}  // namespace mayfly

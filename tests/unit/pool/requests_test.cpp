#include "pool/server/requests.h"

#include "tests/unit/checks.h"

namespace mayfly::pool {
namespace {

using namespace std::literals;

TEST_CASE("a query's path holds no NUL, encoded or not") {
  CHECK(must(parse_file_query("path=%2Fa+b")).path == "/a b");
  CHECK(fails_with(parse_file_query("path=a%00b"), "path:"));
  CHECK(fails_with(parse_file_query("path=a\0b"sv), "path:"));
}

}  // namespace
}  // namespace mayfly::pool

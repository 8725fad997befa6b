#include "sandbox/machine/console.h"

#include "lib/base/units.h"
#include "tests/unit/checks.h"

namespace mayfly {
namespace {

// A real guest's serial port is too slow for a test to see the owner's memory grow.
TEST_CASE("only the end of an endless console is kept") {
  Pipe pipe = must(make_pipe());
  Console console(std::move(pipe.read_end));
  const std::string line = std::string(127, 'x') + "\n";
  for (std::size_t sent = 0; sent < MiB; sent += line.size()) must(write_all(pipe.write_end.get(), line));
  must(write_all(pipe.write_end.get(), "last words\n"));
  pipe.write_end.reset();
  console.wait_until_closed(after(std::chrono::minutes(1)));

  const std::string kept = console.last_lines(SIZE_MAX);
  CHECK(kept.ends_with("last words"));
  CHECK(kept.size() < 64 * KiB);
}

}  // namespace
}  // namespace mayfly

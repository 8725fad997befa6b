#include "proxy/confinement.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <functional>

#include "lib/base/process.h"
#include "lib/base/units.h"
#include "tests/unit/checks.h"

namespace mayfly::proxy {
namespace {

using Layers = std::vector<std::string>;

// The status of a confined child that exits 0 if `holds` is true.
int confined(const std::function<bool(const Layers&)>& holds) {
  const pid_t child = ::fork();
  if (child == 0) {
    const auto layers = confine({});
    ::_exit(layers && holds(*layers) ? 0 : 1);
  }
  int status = 0;
  REQUIRE(::waitpid(child, &status, 0) == child);
  return shell_status(status);
}

}  // namespace

TEST_CASE("a confined proxy keeps what it needs and loses the rest") {
  const TempFolder folder;
  const std::string file = folder / "file";
  must(write_file(file, "text"));
  REQUIRE(::chmod(folder.path().c_str(), 0777) + ::chmod(file.c_str(), 0666) == 0);

  CHECK(confined([](auto&) { return read_file("/etc/passwd") && ::socket(AF_INET, SOCK_STREAM, 0) >= 0; }) ==
        0);
  CHECK(confined([](auto&) { return ::socket(AF_UNIX, SOCK_STREAM, 0) < 0; }) == 0);
  CHECK(confined([&](auto&) { return !write_file(file, "x") && ::unlink(file.c_str()) != 0; }) == 0);
  CHECK(confined([&](const Layers& layers) {
          return read_file(file).has_value() == (std::ranges::count(layers, "landlock") == 0);
        }) == 0);
  CHECK(confined([](auto&) { return ::fork() < 0 && ::kill(::getpid(), 0) < 0; }) == 0);
  CHECK(confined([](auto&) { return ::prctl(PR_SET_DUMPABLE, 1) < 0; }) == 0);
  CHECK(confined([](auto&) {
          return ::mmap(nullptr, GiB, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED;
        }) == 0);
  CHECK(confined([](auto&) { return ::execl("/bin/true", "true", nullptr) == 0; }) == 128 + SIGSYS);
}

}  // namespace mayfly::proxy

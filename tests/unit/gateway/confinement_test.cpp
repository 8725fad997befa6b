#include "gateway/confinement.h"

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <functional>

#include "lib/base/process.h"
#include "lib/base/units.h"
#include "lib/base/unix_socket.h"
#include "tests/unit/checks.h"

namespace mayfly::gateway {
namespace {

// The status of a confined child that exits 0 if `holds` is true.
int confined(const std::function<bool()>& holds) {
  const pid_t child = ::fork();
  if (child == 0) ::_exit(confine() && holds() ? 0 : 1);
  int status = 0;
  REQUIRE(::waitpid(child, &status, 0) == child);
  return shell_status(status);
}

bool is_filtered(long result) { return result < 0 && errno == ENOSYS; }

}  // namespace

TEST_CASE("a confined gateway can make pairs of sockets, and reach nothing else") {
  CHECK(confined([] { return make_socket_pair().has_value(); }) == 0);
  CHECK(confined([] { return !read_file("/etc/passwd"); }) == 0);
  for (const int family : {AF_UNIX, AF_INET, AF_INET6})
    CHECK(confined([&] { return is_filtered(::socket(family, SOCK_STREAM, 0)); }) == 0);
  CHECK(confined([] { return is_filtered(::connect(-1, nullptr, 0)); }) == 0);
  CHECK(confined([] { return is_filtered(::sendto(-1, "", 0, MSG_FASTOPEN, nullptr, 0)); }) == 0);
  CHECK(confined([] {
          std::array<int, 2> ends{};
          return is_filtered(::socketpair(AF_UNIX, SOCK_DGRAM, 0, ends.data()));
        }) == 0);
  CHECK(confined([] {
          return ::mmap(nullptr, 2 * GiB, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED;
        }) == 0);
  CHECK(confined([] { return ::execl("/bin/true", "true", nullptr) == 0; }) == 128 + SIGSYS);
}

}  // namespace mayfly::gateway

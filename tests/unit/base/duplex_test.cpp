#include "lib/base/duplex.h"

#include <sys/socket.h>

#include <future>

#include "lib/base/unix_socket.h"
#include "tests/unit/checks.h"

namespace mayfly {
namespace {

struct Joined {
  Joined() {
    std::tie(client, near) = must(make_socket_pair());
    std::tie(far, server) = must(make_socket_pair());
    carried = std::async(std::launch::async, carry_both_ways, near.get(), far.get(), stop.get());
  }

  Fd client, near, far, server;
  Fd stop = must(make_event());
  std::future<CarriedBytes> carried;
};

TEST_CASE("a half-close is passed on, and the other way goes on") {
  Joined joined;
  const std::string large(3 << 20, 'x');
  auto heard = std::async(std::launch::async, [&] { return read_to_end(joined.server.get(), SIZE_MAX); });
  must(write_all(joined.client.get(), large));
  ::shutdown(joined.client.get(), SHUT_WR);
  CHECK(must(heard.get()) == large);
  must(write_all(joined.server.get(), "answer"));
  joined.server.reset();
  CHECK(must(read_to_end(joined.client.get(), SIZE_MAX)) == "answer");
  const CarriedBytes bytes = joined.carried.get();
  CHECK((bytes.forth == large.size() && bytes.back == 6 && !bytes.was_stopped));
}

TEST_CASE("a side that has gone ends the carrying, though the other stays silent") {
  Joined joined;
  must(write_all(joined.server.get(), "last words"));
  joined.server.reset();
  CHECK(joined.carried.get().back == 10);
}

TEST_CASE("a reader that takes nothing holds its writer up, until the carrying is stopped") {
  Joined joined;
  CHECK(write_all(joined.client.get(), std::string(16 << 20, 'x'), after(Duration(50))).error().errnum ==
        ETIMEDOUT);
  signal_event(joined.stop.get());
  CHECK(joined.carried.get().was_stopped);
}

}  // namespace
}  // namespace mayfly

#include "lib/base/files.h"

#include <poll.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "lib/base/process.h"
#include "lib/base/units.h"
#include "lib/base/unix_socket.h"
#include "lib/store/store.h"
#include "tests/unit/checks.h"

using namespace mayfly;
using namespace std::literals;

namespace {
Result<> fill(const std::string& folder) { return write_file(folder + "/data", std::string(64 * KiB, 'x')); }
}  // namespace

TEST_CASE("removing a tree follows no symlink") {
  const TempFolder temp;
  must(make_directories(temp / "tree/deep"));
  must(make_directories(temp / "kept"));
  must(write_file(temp / "kept/file", "x"));
  REQUIRE(::symlink((temp / "kept").c_str(), (temp / "tree/deep/link").c_str()) == 0);
  must(remove_tree(temp / "tree"));
  CHECK_FALSE(exists(temp / "tree"));
  CHECK(must(read_file(temp / "kept/file")) == "x");
  CHECK(fails_with(read_file("/dev/zero"), "larger than 1 MiB"));
}

TEST_CASE("concurrent callers build a store's entry once") {
  const TempFolder temp;
  const Store store(temp / "store", GiB);
  std::atomic<int> builds = 0;
  std::atomic<int> found = 0;
  {
    std::vector<std::jthread> threads(8);
    for (auto& thread : threads) {
      thread = std::jthread([&] {
        const auto entry = store.find_or_build("key", [&](const std::string& folder) {
          ++builds;
          return fill(folder);
        });
        if (entry && open_at(entry->get(), "data", O_RDONLY)) ++found;
      });
    }
  }
  CHECK(builds == 1);
  CHECK(found == 8);
}

TEST_CASE("a store evicts what is not held, and keeps no failed build") {
  const TempFolder temp;
  const Store store(temp / "store", 150 * KiB);
  const Fd held = must(store.find_or_build("held", fill));
  must(store.find_or_build("idle", fill));
  must(store.find_or_build("new", fill));
  CHECK(
      fails_with(store.find_or_build("bad", [](const std::string&) { return fail("no luck"); }), "no luck"));
  CHECK(must(list_directory(temp / "store")) == std::vector<std::string>{"held", "new"});
}

TEST_CASE("a descriptor crosses a socket whose path is too long for the kernel") {
  const TempFolder temp;
  const std::string folder = temp / std::string(200, 'd');
  must(make_directories(folder));
  const Fd listener = must(listen_unix(folder + "/socket"));
  CHECK(connect_unix(folder + "/socket"));

  const auto [left, right] = must(make_socket_pair());
  const Pipe pipe = must(make_pipe());
  must(send_all(left.get(), "x", std::array{pipe.write_end.get()}));
  std::vector<Fd> fds;
  std::array<char, 4> bytes{};
  CHECK(must(receive_with_fds(right.get(), bytes, fds)) == 1);
  REQUIRE(fds.size() == 1);
  must(write_all(fds[0].get(), "y"));
  CHECK(wait_for(pipe.read_end.get(), POLLIN, after(1s)));
}

TEST_CASE("a child's output, status and complaints come back") {
  CHECK(must(run_for_output({"echo", "hi"})) == "hi\n");
  CHECK(run_for_output({"sh", "-c", "echo why >&2; exit 3"}).error().hint == "why\n");
  CHECK(fails_with(run_for_output({"no-such-program"}), "cannot run no-such-program"));
  Process sleeper = must(Process::spawn({.argv = {"sleep", "60"}}));
  CHECK(sleeper.wait(after(1ms)).error().errnum == ETIMEDOUT);
  sleeper.signal(SIGTERM);
  CHECK(must(sleeper.wait()) == 143);
}

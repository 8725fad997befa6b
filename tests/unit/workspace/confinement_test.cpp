// What a mayfly-writeback could still do if a guest took it over.
#include "writeback/confinement.h"

#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <functional>

#include "lib/base/process.h"
#include "lib/base/units.h"
#include "lib/confine/privileges.h"
#include "tests/unit/checks.h"

namespace mayfly {
namespace {

struct Cell {
  Cell() {
    for (const char* name : {"source", "staging", "outside"}) must(make_directories(folder / name));
    must(write_file(secret, "secret"));
  }

  // The status of a confined child that exits 0 if `holds` is true.
  int confined(const std::function<bool()>& holds, confine::Access access = confine::Access::write) const {
    const Fd source = must(open_file(folder / "source", O_PATH));
    const pid_t child = ::fork();
    if (child == 0) {
      const auto reach = writeback::confine_to(source.get(), access, {folder / "staging"}, 512 * MiB);
      ::_exit(reach && holds() ? 0 : 1);
    }
    int status = 0;
    REQUIRE(::waitpid(child, &status, 0) == child);
    return shell_status(status);
  }

  TempFolder folder;
  std::string secret = folder / "outside/secret";
  bool has_landlock = confine::landlock_version() >= confine::landlock_with_renames;
};

bool can_run(const std::vector<std::string>& argv) {
  auto process = Process::spawn({.argv = argv, .fds = {-1, -1, -1}, .env = {{"GIT_CONFIG_NOSYSTEM=1"}}});
  return process && process->wait() == 0;
}

TEST_CASE("a confined write-back reaches only its own folders") {
  const Cell c;
  const std::string staged = c.folder / "staging/f";
  const std::string placed = c.folder / "source/f";
  CHECK(c.confined(
            [&] { return write_file(staged, "x") && ::rename(staged.c_str(), placed.c_str()) == 0; }) == 0);
  CHECK(c.confined([&] { return write_file(placed, "y").has_value() != c.has_landlock; },
                   confine::Access::read) == 0);
  CHECK(c.confined([&] { return read_file(c.secret).has_value() != c.has_landlock; }) == 0);
  CHECK(c.confined([&] { return (::link(c.secret.c_str(), staged.c_str()) == 0) != c.has_landlock; }) == 0);
  CHECK(c.confined([&] { return write_file(c.secret, "x").has_value() != c.has_landlock; }) == 0);
  CHECK(c.confined([&] { return (::unlink(c.secret.c_str()) == 0) != c.has_landlock; }) == 0);
  CHECK(c.confined(
            [&] { return ::chmod(placed.c_str(), 04755) != 0 && ::mkfifo(staged.c_str(), 0600) != 0; }) == 0);
}

TEST_CASE("a confined write-back can run git, which is confined with it") {
  const Cell c;
  CHECK(c.confined([&] {
    return can_run({"git", "init", "-q", "--template=", c.folder / "staging/r"});
  }) == 0);
  CHECK(c.confined([&] {
    return can_run({"git", "init", "-q", "--template=", c.folder / "outside/r"}) != c.has_landlock;
  }) == 0);
}

TEST_CASE("a confined write-back has no sockets, no other process's memory, and bounded memory of its own") {
  const Cell c;
  CHECK(c.confined([] {
    return ::socket(AF_UNIX, SOCK_STREAM, 0) < 0 && ::socket(AF_INET, SOCK_STREAM, 0) < 0;
  }) == 0);
  CHECK(c.confined([] { return ::ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) == 0; }) == 128 + SIGSYS);
  const auto can_map = [](int flags) {
    return ::mmap(nullptr, GiB, PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0) != MAP_FAILED;
  };
  CHECK(c.confined([&] { return !can_map(MAP_SHARED); }) == 0);
  CHECK(c.confined([&] { return can_map(MAP_PRIVATE) != confine::can_limit_memory(); }) == 0);
}

}  // namespace
}  // namespace mayfly

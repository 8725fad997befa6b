// A kill and a full disk at every step of a write-back, and write-backs that meet at one source.
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <future>
#include <thread>

#include "lib/base/failpoint.h"
#include "lib/base/process.h"
#include "lib/base/text.h"
#include "tests/unit/workspace/fixture.h"

namespace mayfly {
namespace {

using namespace std::chrono_literals;

struct Faults {
  explicit Faults(const std::string& plan) { ::setenv(failpoints_variable, plan.c_str(), 1); }
  Faults(const Faults&) = delete;
  Faults& operator=(const Faults&) = delete;
  ~Faults() { ::unsetenv(failpoints_variable); }
};

bool says(const Lines& notes, std::string_view words) {
  return join(notes, "\n").find(words) != std::string::npos;
}

// Each kind of step once: a replacement, a removal, a new folder, changes of kind, a read-only folder.
struct Edited : Fixture {
  Edited() {
    host("mkdir to-file locked; echo old | tee edit gone to-dir to-file/f locked/f; chmod 555 locked");
    start();
    guest(
        "echo new | tee edit locked/f; rm -r gone to-dir to-file; mkdir -m 750 to-dir; echo new > to-dir/f;"
        "ln -s edit to-file; ln -s /etc out");
    before = listing(source);
  }

  bool is_finished() const {
    guest("mv out ..");
    const bool same = listing(source) == listing(folder / "guest/merged-0");
    guest("mv ../out .");
    return same && exists(withheld + "/work/out") && host("ls -A ../home/staging").empty();
  }

  std::string before;
};

// The only child of this process, once it has stopped; 0 if the process ends first.
pid_t stopped_child_of(pid_t parent) {
  for (;; std::this_thread::sleep_for(1ms)) {
    const std::string children = read_file(fmt::format("/proc/{0}/task/{0}/children", parent)).value_or("");
    const pid_t child = parse_number<pid_t>(trim(children)).value_or(0);
    if (says({read_file(fmt::format("/proc/{}/stat", child)).value_or("")}, ") T ")) return child;
    if (::waitpid(parent, nullptr, WNOHANG) != 0) return 0;
  }
}

// Writes back in a process of its own, which is killed at a failpoint. Its mayfly-writeback gets the signal.
// Returns false if the write-back ended before that.
bool kill_owner_at(Fixture& f, const std::string& failpoint, int signal = SIGKILL) {
  const pid_t owner = ::fork();
  if (owner == 0) {
    const Faults faults("stop@" + failpoint);
    f.write_back();
    ::_exit(0);
  }
  const pid_t writer = stopped_child_of(owner);
  if (writer == 0) return false;
  ::kill(owner, SIGKILL);
  ::waitpid(owner, nullptr, 0);
  ::kill(writer, signal);
  while (!says({read_file(fmt::format("/proc/{}/stat", writer)).value_or(") Z ")}, ") Z "))
    std::this_thread::sleep_for(1ms);
  return true;
}

const Lines all_changes{"/work/edit",     "/work/gone",    "/work/locked/f", "/work/to-dir",
                        "/work/to-dir/f", "/work/to-file", "/work/to-file/f"};

TEST_CASE("after a kill at any step, the next run finishes the job and the log has it") {
  int unplanned = 0;
  for (int step = 1;; ++step) {
    CAPTURE(step);
    Edited f;
    if (!kill_owner_at(f, std::to_string(step))) {
      CHECK(step > 20);
      break;
    }
    if (f.host("ls; cat edit locked/f") != "edit\ngone\nlocked\nto-dir\nto-file\nold\nold\n")
      CHECK(f.logged("file_out") == all_changes);
    const auto next = must(Workspace::prepare({}, f.home, "next"));
    if (says(next->notes(), "had not all arrived")) {
      CHECK(++unplanned == step);
      CHECK(f.listing(f.source) == f.before);
      continue;
    }
    CHECK(f.is_finished());
    CHECK(f.logged("file_out") == all_changes);
    CHECK(f.logged("file_withheld") == Lines{"/work/out"});
  }
  // Three files are staged, and then the plan is saved.
  CHECK(unplanned == 4);
}

TEST_CASE("a full disk at any step leaves the source whole or finished, and loses nothing") {
  int failed = 0;
  for (int step = 1; step < 30; ++step) {
    CAPTURE(step);
    Edited f;
    std::optional<Faults> faults(fmt::format("full@{}", step));
    const auto report = f.write_back();
    faults.reset();
    if (says(report.notes, "cannot write back")) {
      ++failed;
      CHECK(report.outcome == Writeback::lost);
      CHECK(says(report.notes, "no space left"));
      CHECK(f.listing(f.source) == f.before);
      CHECK(must(read_file(f.kept + "/work/to-dir/f")) == "new\n");
    }
    CHECK(f.write_back().outcome == Writeback::complete);
    CHECK(f.is_finished());
  }
  CHECK(failed > 15);
}

TEST_CASE("a kill or a second fault while steps are undone leaves the job to be finished") {
  for (const std::string fault : {"kill", "full"}) {
    for (const int step : {1, 3, 6}) {
      CAPTURE(fault);
      CAPTURE(step);
      Edited f;
      std::optional<Faults> faults(fmt::format("full@rename:4,{}@undo:{}", fault, step));
      CHECK(says(f.write_back().notes, "`mayfly gc`, tries again"));
      faults.reset();
      CHECK(mentions(f.clear_up(), "finished an interrupted write-back"));
      CHECK(f.is_finished());
    }
  }
}

TEST_CASE("the owner takes over from a mayfly-writeback that was killed") {
  Edited f;
  // The second one stages nothing, and so ends before this failpoint.
  const auto report = (Faults("kill@25"), f.write_back());
  CHECK(report.outcome == Writeback::complete);
  CHECK(mentions(report.notes, "killed by signal 9"));
  CHECK(f.is_finished());
  f.write_back();
  CHECK(f.logged("file_out") == all_changes);
}

TEST_CASE("mayfly-writeback finishes what its killed owner had logged") {
  Edited f;
  REQUIRE(kill_owner_at(f, "rename:2", SIGCONT));
  CHECK(f.host("cat edit locked/f to-dir/f to-file") == "new\nnew\nnew\nnew\n");
  f.clear_up();
  CHECK(f.is_finished());
  CHECK(f.logged("writeback_resumed", {"writeback"}) == Lines{"/work complete"});
}

TEST_CASE("finishing a write-back overwrites nothing that the host did since") {
  Edited f;
  REQUIRE(kill_owner_at(f, "rename:2"));
  f.host("echo host >> edit; echo host > locked/f");
  CHECK(mentions(f.clear_up(), "whose version stays: /work/locked/f"));
  CHECK(f.host("cat edit locked/f to-dir/f " + f.kept + "/work/locked/f") == "new\nhost\nhost\nnew\nnew\n");
}

TEST_CASE("staged content that a crash of the host emptied is not applied") {
  Edited f;
  REQUIRE(kill_owner_at(f, "fill:1"));
  f.host("truncate -s 0 ../home/staging/*/files/0");
  CHECK(mentions(f.clear_up(), "did not survive a crash"));
  CHECK(f.host("cat edit locked/f") == "old\nnew\n");
}

TEST_CASE("a repository is sound after a kill at any of its renames") {
  for (int step = 1;; ++step) {
    CAPTURE(step);
    Fixture f;
    f.host("git init -q --template=; git commit -q --allow-empty -m one");
    f.start();
    f.guest("git checkout -qb topic; echo x > f; git add f; git commit -qm two");
    if (!kill_owner_at(f, fmt::format("rename:{}", step))) {
      CHECK(step > 6);
      break;
    }
    f.host("git fsck --no-dangling 2>&1; git rev-parse HEAD");
    f.clear_up();
    CHECK(f.host("git status --short; git log --format=%s") == "two\none\n");
  }
}

TEST_CASE("a journal in a source is never followed without a ticket") {
  Edited f;
  REQUIRE(kill_owner_at(f, "record:1"));
  f.host("cp -r ../home/staging/*/files $(echo .mayfly-writeback-*)/staging; rm -r ../home/staging");
  f.start();
  CHECK(f.write_back().notes == Lines{});
  CHECK(f.host("cat edit") == "old\n");
}

TEST_CASE("write-backs to one source take turns") {
  Fixture first;
  Fixture second;
  second.home = first.home;
  second.spec = first.spec;
  first.start();
  second.start();
  first.guest("mkdir new; echo 1 > new/one");
  second.guest("mkdir new; echo 2 > new/two");
  const pid_t owner = ::fork();
  if (owner == 0) {
    const Faults faults("stop@mkdir:1");
    ::_exit(first.write_back().outcome == Writeback::complete ? 0 : 1);
  }
  const pid_t writer = stopped_child_of(owner);
  REQUIRE(writer != 0);
  auto waiting = std::async(std::launch::async, [&] { return second.write_back(); });
  CHECK(waiting.wait_for(500ms) == std::future_status::timeout);
  ::kill(writer, SIGCONT);
  int status = -1;
  ::waitpid(owner, &status, 0);
  CHECK(status == 0);
  CHECK(waiting.get().notes == Lines{});
  CHECK(first.host("cat new/*") == "1\n2\n");
}

TEST_CASE("an entry that the host changes at the last moment costs only itself") {
  Edited f;
  const pid_t owner = ::fork();
  if (owner == 0) {
    const Faults faults("stop@record:1");
    ::_exit(f.write_back().outcome == Writeback::conflict ? 0 : 1);
  }
  const pid_t writer = stopped_child_of(owner);
  REQUIRE(writer != 0);
  f.host("echo host > edit");
  ::kill(writer, SIGCONT);
  int status = -1;
  ::waitpid(owner, &status, 0);
  CHECK(status == 0);
  CHECK(f.host("cat edit locked/f " + f.kept + "/work/edit") == "host\nnew\nnew\n");
  CHECK(f.logged("file_withheld", {"reason"}).front() == "/work/edit conflict");
}

TEST_CASE("a write-back in an emulated host counts as alive for as long as its lease") {
  Edited f;
  std::optional needs = must(workspace_needs(f.spec, f.home));
  const auto lease = std::ranges::find_if(needs->environment,
                                          [](auto& entry) { return entry.starts_with("MAYFLY_LEASE="); });
  REQUIRE(lease != needs->environment.end());
  ::setenv("MAYFLY_LEASE", lease->substr(lease->find('=') + 1).c_str(), 1);
  const bool killed = kill_owner_at(f, "rename:2");
  ::unsetenv("MAYFLY_LEASE");
  REQUIRE(killed);
  CHECK(must(Workspace::prepare({}, f.home, "other"))->notes() == Lines{});
  needs.reset();
  CHECK(mentions(f.clear_up(), "finished an interrupted write-back"));
  CHECK(f.is_finished());
}

TEST_CASE("work that finds no room in the kept folder waits until there is some") {
  Fixture f;
  f.host("echo old | tee both free");
  f.start();
  f.guest("echo guest | tee both free");
  f.host("echo host > both");
  std::optional<Faults> faults("full@keep:1");
  CHECK(says(f.write_back().notes, "tries again"));
  faults.reset();
  SUBCASE("by the next run") { f.clear_up(); }
  SUBCASE("by the sandbox's next write-back, which still has its folders") {
    f.guest("echo more > added; touch .mcp.json");
    f.host("echo host > added");
    CHECK(f.write_back().outcome == Writeback::conflict);
    CHECK(exists(f.kept + "/work/added"));
    CHECK(exists(f.withheld + "/work/.mcp.json"));
  }
  CHECK(f.host("cat both free " + f.kept + "/work/both; ls -A | grep -c mayfly || true") ==
        "host\nguest\nguest\n0\n");
}

}  // namespace
}  // namespace mayfly

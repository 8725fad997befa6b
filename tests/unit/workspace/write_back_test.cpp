#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <random>

#include "base/sha256.h"
#include "sandbox/workspace/conflicts.h"
#include "sandbox/workspace/transaction.h"
#include "tests/unit/workspace/fixture.h"

namespace mayfly {
namespace {

bool host_equals_guest(const Fixture& f) {
  CHECK(f.listing(f.source) == f.listing(f.folder / "guest/merged-0"));
  return f.listing(f.source) == f.listing(f.folder / "guest/merged-0");
}

TEST_CASE("every kind of change comes back, and the log has exactly those") {
  Fixture f;
  f.host(
      "mkdir -p gone/deep to-file moved locked; touch same edit mode time gone/deep/f to-file/f to-dir "
      "moved/f;"
      "ln -s same link; touch locked/f; chmod 555 locked");
  f.start();
  f.guest(
      "printf new > edit; chmod 755 mode; touch -d @1000000000.5 time; rm -r gone to-file to-dir; mv moved "
      "here;"
      "mkdir to-dir empty; touch to-dir/f to-file; ln -sf edit link; printf hi > 新; ln 新 twin; ln same "
      "same2;"
      "printf x > locked/f; touch -d @5 here");
  const auto report = f.write_back();
  CHECK((report.outcome == Writeback::complete && report.notes.empty()));
  CHECK(host_equals_guest(f));
  CHECK(f.host("stat -c %.1Y time here; stat -c %h twin same") == "1000000000.5\n5.0\n2\n2\n");
  CHECK(f.logged("file_out", {"change", "type"}) ==
        Lines{"/work/edit modified", "/work/empty added directory", "/work/gone/deep/f deleted",
              "/work/here/f added", "/work/link modified symlink", "/work/locked/f modified",
              "/work/mode modified", "/work/moved/f deleted", "/work/same2 added", "/work/time modified",
              "/work/to-dir modified directory", "/work/to-dir/f added", "/work/to-file modified",
              "/work/to-file/f deleted", "/work/twin added", "/work/新 added"});
  CHECK(f.logged("file_out", {"size", "sha256"}).front() == "/work/edit 3 " + sha256("new"));
  CHECK(f.host("ls ../home/staging").empty());
}

TEST_CASE("after any edits and any number of write-backs, the host has the guest's tree") {
  std::mt19937 random(7);  // NOLINT(bugprone-random-generator-seed): a failure must repeat
  const auto path = [&] {
    std::string text(1, "abc"[random() % 3]);
    while (random() % 2 == 0) text += std::string("/") + "abc"[random() % 3];
    return text;
  };
  const auto edits = [&] {
    static constexpr std::array<const char*, 8> forms = {"mkdir -p {0}",   "mkdir -p {0}", "echo {1} >> {0}",
                                                         "echo {1} > {0}", "rm -r {0}",    "mv -T {0} {1}",
                                                         "ln -T {0} {1}",  "chmod 750 {0}"};
    std::string script = "set +e; exec 2>/dev/null;";
    for (int i = 0; i < 12; ++i)
      script += fmt::format(fmt::runtime(forms[random() % forms.size()]), path(), path()) + ";";
    return script + "true";
  };
  for (int round = 0; round < 4; ++round) {
    Fixture f;
    f.host(edits());
    f.start();
    for (int sync = 0; sync < 4; ++sync) {
      f.guest(edits());
      CHECK(f.write_back().notes == Lines{});
      REQUIRE(host_equals_guest(f));
    }
    const Lines logged = f.logged("file_out");
    f.write_back();
    CHECK(f.logged("file_out") == logged);
  }
}

TEST_CASE("in a conflict the host's version stays and the guest's is kept") {
  Fixture f;
  f.host(
      "mkdir d lost-dir to-file; for n in both deleted removed alike touched free d/f; do echo old > $n; "
      "done;"
      "touch -r both ../stamp");
  f.start();
  f.guest(
      "for n in both removed alike touched free added lost-dir/f; do echo guest > $n; done; rm -r deleted d "
      "to-file;"
      "touch to-file");
  f.host(
      "echo new > both; touch -r ../stamp both; echo host | tee deleted added d/extra to-file/f; rm -r "
      "removed lost-dir;"
      "echo guest > alike; touch touched");
  const auto report = f.write_back();
  CHECK(report.outcome == Writeback::conflict);
  CHECK(mentions(report.notes, "kept in " + f.kept));
  CHECK(f.host("cat both deleted added alike touched free; ls d") ==
        "new\nhost\nhost\nguest\nguest\nguest\nextra\n");
  CHECK(f.host("cd " + f.kept + "; cat deleted.txt work/both; find work -type f | sort | xargs") ==
        "/work/deleted\nguest\nwork/added work/both work/lost-dir/f work/removed work/to-file\n");
  CHECK(f.logged("file_out") == Lines{"/work/alike", "/work/d/f", "/work/free", "/work/touched"});
  CHECK(f.logged("file_withheld", {"reason", "kept_in"}).front() == "/work/added conflict " + f.kept);
  CHECK(f.write_back().outcome == Writeback::conflict);
}

TEST_CASE("a folder that the host turned into a symlink is not written through") {
  Fixture f;
  f.host("mkdir d ../outside; echo old | tee d/f d/g ../outside/f ../outside/g");
  f.start();
  f.guest("echo guest | tee d/f d/new; rm d/g");
  f.host("rm -r d; ln -s ../outside d");
  const std::string outside = f.listing(f.folder / "outside");
  CHECK(f.write_back().outcome == Writeback::conflict);
  CHECK(f.listing(f.folder / "outside") == outside);
}

TEST_CASE("setuid bits, special files and symlinks that lead out do not come back") {
  Fixture f;
  f.host("mkdir d; ln -s /etc old; touch .env");
  f.start();
  f.guest(
      "touch suid; chmod 6755 suid; mkfifo fifo; ln -s /etc/passwd abs; ln -s ../../x d/up; ln -s .. d/root;"
      "ln -s d/root/.. trick; ln -s old/passwd via-old; ln -s abs chain; ln -s loop loop; ln -s .env peek;"
      "ln -s ../missing d/dangling; ln -s d/root/suid fine");
  const auto report = f.write_back();
  CHECK(report.outcome == Writeback::complete);
  CHECK(mentions(report.notes, "symlinks that point outside the mount"));
  CHECK(f.host("stat -c %a suid; find . -type l -o -type p | sort | xargs") ==
        "755\n./d/dangling ./d/root ./fine ./old\n");
  CHECK(f.logged("file_withheld", {"reason"}) ==
        Lines{"/work/.env credential", "/work/abs symlink_outside", "/work/chain symlink_outside",
              "/work/d/up symlink_outside", "/work/fifo special_file", "/work/loop symlink_outside",
              "/work/peek withheld_in", "/work/trick symlink_outside", "/work/via-old symlink_outside"});
}

TEST_CASE("a symlink to a guest path in the mount leads to the same file on the host") {
  Fixture f;
  f.start();
  f.guest(
      "mkdir -p a/b; ln -s /work/a/f a/b/near; ln -s /work a/top; ln -s /work/a/b a/b/here; ln -s a/top/a "
      "chain;"
      "ln -s /work/../etc up; ln -s /work//etc double; ln -s /workshop beside");
  f.write_back();
  CHECK(f.host("readlink a/b/near a/top a/b/here chain; ls") == "../f\n..\n.\na/top/a\na\nchain\n");
  const Lines logged = f.logged("file_out");
  CHECK(f.write_back().outcome == Writeback::complete);
  CHECK(f.logged("file_out") == logged);
}

TEST_CASE("what was withheld on the way in is never overwritten or removed") {
  Fixture f;
  f.host(
      "mkdir -p .ssh app swap cache; echo secret | tee .env .ssh/key .ssh/known_hosts app/.env swap/.env "
      "cache/f app/f");
  f.spec.exclude = {"cache", "*.tmp"};
  f.spec.include = {".ssh/known_hosts"};
  f.start();
  f.guest(
      "mkdir cache new; echo guest | tee .env .ssh/key .ssh/authorized_keys .ssh/known_hosts cache/f x.tmp "
      "new/.env;"
      "rm -r app swap; touch swap");
  CHECK(f.write_back().outcome == Writeback::conflict);
  CHECK(f.host("grep -r . . | LC_ALL=C sort | xargs") ==
        "./.env:secret ./.ssh/key:secret ./.ssh/known_hosts:guest ./app/.env:secret ./cache/f:secret "
        "./new/.env:guest ./swap/.env:secret\n");
}

TEST_CASE("changes may be discarded, or put aside") {
  Fixture f;
  f.host("echo old | tee edit gone");
  const std::string before = f.listing(f.source);
  const char* edits = "echo new > edit; rm gone; mkdir -p d .git/hooks; touch d/f .git/hooks/pre-commit";
  f.spec.discard = true;
  f.start();
  f.guest(edits);
  CHECK(f.write_back_stream("never read").outcome == Writeback::complete);

  f.spec.changes_to = f.folder / "review";
  CHECK(fails_with(f.try_start(), "contradict"));
  f.spec.discard = false;
  f.start();
  f.guest(edits);
  CHECK(f.write_back().outcome == Writeback::complete);
  CHECK(f.host("cd ../review; cat deleted.txt work/edit; find . -type f | sort | xargs") ==
        "/work/gone\nnew\n./deleted.txt ./work/d/f ./work/edit\n");
  f.guest("rm d/f");
  f.write_back();
  CHECK(!exists(f.folder / "review/work/d/f"));
  CHECK(f.listing(f.source) == before);
  CHECK(fails_with(f.try_start(), "not empty"));
}

TEST_CASE("a single file is written back, and nothing beside it") {
  Fixture f;
  f.host("echo old | tee notes file");
  f.spec.mounts = {{f.source + "/notes", "/n", true}};
  f.start();
  f.guest("echo new > file");
  CHECK(f.write_back().outcome == Writeback::complete);
  CHECK(f.logged("file_out", {"change"}) == Lines{"/n modified"});
  f.guest("touch other");
  CHECK(f.write_back().outcome == Writeback::lost);
  CHECK(f.host("cat notes file; ls -A") == "new\nold\nfile\nnotes\n");
}

TEST_CASE("a source on another filesystem than Mayfly's state gets its changes too") {
  Fixture f;
  std::string other = "/dev/shm/mayfly-test-XXXXXX";
  REQUIRE(::mkdtemp(other.data()) != nullptr);
  f.source = f.spec.mounts[0].host = other;
  f.start();
  f.guest("seq 100000 > big; ln big twin; chmod 400 big");
  CHECK(f.write_back().outcome == Writeback::complete);
  CHECK(host_equals_guest(f));
  CHECK(f.host("stat -c %h big") == "2\n");
  must(remove_tree(other));
}

TEST_CASE("a host that cannot store the changes keeps its source whole") {
  Fixture f;
  f.host("echo old | tee a z");
  const std::string before = f.listing(f.source);
  f.start();
  f.guest("echo new > a; seq 100000 > big; rm z");
  rlimit usual{};
  ::getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small{64 * KiB, usual.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  ::setrlimit(RLIMIT_FSIZE, &small);
  const auto report = f.write_back();
  ::setrlimit(RLIMIT_FSIZE, &usual);
  CHECK(report.outcome == Writeback::lost);
  CHECK(f.listing(f.source) == before);
  CHECK(must(read_file(f.kept + "/work/a")) == "new\n");
  CHECK(f.write_back().outcome == Writeback::complete);
  CHECK(host_equals_guest(f));
}

TEST_CASE("a failure at the last step undoes all the others") {
  using namespace workspace;
  Fixture f;
  f.host("mkdir -m 750 dir; touch dir/f edit gone; chmod 644 dir/f edit gone");
  const auto staging = must(Staging::create(f.home, "box", MiB));
  const Node empty{.mode = 0644, .sha256 = sha256("")};
  const Node folder{.kind = Kind::directory, .mode = 0750};
  const auto file = [&] { return Arrival{{.mode = 0600, .sha256 = sha256("")}, must(staging->add()).name}; };
  const Baseline baseline(Manifest{{{"dir", folder}, {"dir/f", empty}, {"edit", empty}, {"gone", empty}}});
  Changes changes = baseline.compare(
      {.present = {{"dir", file()}, {"edit", file()}, {"new", {folder}}, {"new/f", file()}, {"z", file()}},
       .removed = {"gone"}});
  const Fd root = must(open_file(f.source, O_RDONLY));
  hold_conflicts(root.get(), baseline, changes);
  f.host("echo just now > z");
  const std::string before = f.listing(f.source);
  CHECK(fails_with(apply_changes(f.source, root.get(), *staging, changes), "cannot change z"));
  CHECK(f.listing(f.source) == before);
}

}  // namespace
}  // namespace mayfly

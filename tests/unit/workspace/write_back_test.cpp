#include <sys/resource.h>
#include <unistd.h>

#include <csignal>

#include "lib/base/sha256.h"
#include "tests/unit/workspace/fixture.h"
#include "tests/unit/workspace/random_edits.h"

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
  RandomEdits edits(7);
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

TEST_CASE("an entry that cannot come back costs only itself") {
  Fixture f;
  f.start();
  f.guest("echo done > report; mkdir -p $(printf d/%.0s $(seq 130)); truncate -s 1T vast");
  const auto report = f.write_back();
  CHECK(report.outcome == Writeback::lost);
  CHECK(mentions(report.notes, "/d/d: its path is over 4095 bytes long or 128 folders deep"));
  CHECK(mentions(report.notes, "/work/vast: the holes in sparse files"));
  CHECK(f.host("cat report; ls") == "done\nd\nreport\n");
  CHECK(f.logged("file_withheld", {"reason"}).back() == "/work/vast lost");
}

TEST_CASE("holes stay holes, and take none of the limit") {
  Fixture f;
  std::string other = "/dev/shm/mayfly-test-XXXXXX";
  REQUIRE(::mkdtemp(other.data()) != nullptr);
  SUBCASE("on the filesystem of Mayfly's state") {}
  SUBCASE("on another") { f.source = f.spec.mounts[0].host = other; }
  f.host("truncate -s 2M old");
  f.spec.max_bytes = 3 * MiB;
  f.start();
  f.guest(
      "echo a > new; truncate -s 20M new; echo b >> new; truncate -s 40M new; head -c 2M /dev/zero > old;"
      "echo c >> old");
  CHECK(f.write_back().notes == Lines{});
  CHECK(host_equals_guest(f));
  CHECK(std::stoi(f.host("du -sk .")) < 100);
  CHECK(f.logged("file_out", {"sha256"}).front() == "/work/new " + f.host("sha256sum new").substr(0, 64));
  must(remove_tree(other));
}

TEST_CASE("a conflict is kept in one folder, and is over once it is mended") {
  Fixture f;
  f.host("echo old > f");
  f.start();
  f.host("echo host > f");
  for (const std::string version : {"one", "two"}) {
    f.guest("echo " + version + " > f");
    CHECK(f.write_back().outcome == Writeback::conflict);
    CHECK(f.host("cat ../home/kept/*/work/f") == version + "\n");
  }
  f.note_upload("/work/f", sha256("host\n"));
  f.guest("printf 'host\\nmore\\n' > f");
  CHECK(f.write_back().outcome == Writeback::complete);
  CHECK(f.host("cat f") == "host\nmore\n");

  // An upload excuses only that content, and only once.
  f.host("echo host > f");
  f.guest("echo again >> f");
  CHECK(f.write_back().outcome == Writeback::conflict);
}

TEST_CASE("a review folder lists as deleted only what the source has and the guest has not") {
  Fixture f;
  f.host("touch old");
  f.spec.changes_to = f.folder / "review";
  f.start();
  const auto listed_after = [&](const std::string& edits) {
    f.guest(edits);
    CHECK(f.write_back().notes == Lines{});
    return read_file(f.folder / "review/deleted.txt").value_or("no list");
  };
  CHECK(listed_after("touch new") == "no list");
  CHECK(listed_after("rm new") == "no list");
  CHECK(listed_after("rm old") == "/work/old\n");
  CHECK(listed_after("touch old") == "no list");
  CHECK(listed_after("rm old") == "/work/old\n");
}

TEST_CASE("what is withheld is kept, and nothing in it can run") {
  Fixture f;
  f.host("echo secret > .env; git init -q");
  f.spec.exclude = {"build"};
  f.start();
  f.guest(
      "echo guest > .env; echo hook > .git/hooks/pre-commit; chmod 755 .git/hooks/pre-commit;"
      "ln .git/hooks/pre-commit tool; ln -s /etc/passwd out; git init -q build");
  const auto report = f.write_back();
  CHECK(report.outcome == Writeback::complete);
  CHECK(mentions(report.notes, "is in " + f.withheld));
  CHECK(f.host("cd " + f.withheld + "/work; cat .env .git/hooks/pre-commit out") ==
        "guest\nhook\n/etc/passwd");
  CHECK(f.host("cd " + f.withheld + "; find . -type l -o -type f -perm /111 -o -name HEAD").empty());
  CHECK(f.host("stat -c '%a %h' tool") == "755 1\n");
  CHECK(std::ranges::count(f.logged("file_withheld", {"kept_in"}), "/work/out " + f.withheld) == 1);

  f.host("mkdir -p " + f.kept + "/work; touch -d '2 hours ago' " + f.kept);
  f.clear_up();
  CHECK(exists(f.withheld));
  f.host("touch -d '2 hours ago' " + f.withheld);
  f.clear_up();
  CHECK((!exists(f.withheld) && exists(f.kept)));
}

TEST_CASE("nothing is applied from a guest whose disk failed") {
  Fixture f;
  f.host("echo old | tee a both");
  f.start();
  f.host("echo host > both");
  f.guest("echo good > both");
  f.write_back();
  f.guest("echo zeros | tee a both");
  f.check_disks = []() -> Result<> { return fail("the disk is full"); };
  const auto report = f.write_back();
  CHECK(report.outcome == Writeback::lost);
  CHECK(mentions(report.notes, "the disk is full"));
  CHECK(mentions(report.notes, "which may be damaged, is kept in " + f.kept));
  CHECK(f.host("cat a " + f.kept + "/work/a " + f.kept + "/work/both") == "old\nzeros\ngood\n");
}

TEST_CASE("a source that was renamed stays as it is, and the work is kept") {
  Fixture f;
  f.start();
  f.guest("echo work > f");
  f.host("mv ../source ../backup; mkdir ../source");
  const auto report = f.write_back();
  CHECK(report.outcome == Writeback::lost);
  CHECK(mentions(report.notes, "renamed or removed"));
  CHECK(f.host("ls -A; ls -A ../backup; cat " + f.kept + "/work/f") == "work\n");
}

}  // namespace
}  // namespace mayfly

#include "lib/base/error_kind.h"
#include "lib/base/sha256.h"
#include "lib/base/text.h"
#include "tests/unit/workspace/random_edits.h"
#include "tests/unit/workspace/repository.h"

namespace mayfly {
namespace {

std::string guests_tree(const Fixture& f) { return f.listing(f.folder / "guest/merged-0"); }

void refresh_cleanly(Fixture& f) { CHECK(must(f.refresh()).notes == Lines{}); }

void write_back_cleanly(Fixture& f) {
  const auto report = f.write_back();
  CHECK(report.notes == Lines{});
  CHECK(report.outcome == Writeback::complete);
}

TEST_CASE("every kind of change on the host reaches the guest, is logged, and does not come back") {
  Fixture f;
  f.host("mkdir -p gone/deep to-file; touch same edit mode gone/deep/f to-file/f to-dir; ln -s same link");
  f.start();
  f.host(
      "printf new > edit; touch -d @5 edit; chmod 755 mode; rm -r gone to-file to-dir; mkdir to-dir empty;"
      "touch to-dir/f to-file; ln -sf edit link");
  f.guest("touch built");
  CHECK(must(f.refresh()).changed == 11);
  CHECK(f.guest("find edit -newermt @1000; rm built") == "edit\n");
  CHECK(guests_tree(f) == f.listing(f.source));
  CHECK(mentions(f.logged("file_in", {"change", "sha256"}), "/work/edit modified " + sha256("new")));
  CHECK(must(f.refresh()).changed == 0);
  write_back_cleanly(f);
  CHECK(f.logged("file_out") == Lines{});
  CHECK(f.host("stat -c %Y edit") == "5\n");

  f.guest("echo more >> edit; rm -r to-dir/f empty");
  write_back_cleanly(f);
  CHECK(guests_tree(f) == f.listing(f.source));
}

TEST_CASE("when host and guest take turns at any edits, they stay the same") {
  RandomEdits edits(5, false);
  for (int round = 0; round < 3; ++round) {
    Fixture f;
    f.host(edits());
    f.start();
    for (int turn = 0; turn < 4; ++turn) {
      f.host(edits());
      refresh_cleanly(f);
      REQUIRE(guests_tree(f) == f.listing(f.source));
      f.guest(edits());
      write_back_cleanly(f);
      REQUIRE(guests_tree(f) == f.listing(f.source));
    }
  }
}

TEST_CASE("when both edit at once, a refresh and a write-back lose no line of either") {
  RandomEdits edits(9, false);
  // Each file that a side has made or changed gets a line of its own.
  const auto mark = [](const char* side) {
    return fmt::format("; find . -type f -newerct @2 -mmin -60 -exec sh -c 'echo {} $0 >> $0' {{}} ';'",
                       side);
  };
  const auto lines = [](const char* side) { return fmt::format("grep -rh ^{} . | sort", side); };
  for (int round = 0; round < 10; ++round) {
    Fixture f;
    f.host(edits() + ";" + edits() + "; find . -exec touch -d @1 {} +");
    f.start();
    const std::string hosts = f.host(edits() + mark("host") + ";" + lines("host"));
    const std::string guests = f.guest(edits() + mark("guest") + ";" + lines("guest"));
    must(f.refresh());
    REQUIRE(f.guest(lines("guest")) == guests);
    f.write_back();
    REQUIRE(f.host(lines("host")) == hosts);
    REQUIRE(f.host(fmt::format("grep -rhs ^guest . {} | sort -u", f.kept)) == guests);
  }
}

TEST_CASE("a refresh keeps the task's edits, and names those that collide") {
  Fixture f;
  f.host("mkdir d gone; echo old | tee mine yours both removed deleted d/f gone/f");
  f.start();
  f.guest("echo guest | tee mine both removed d/new added; rm -r deleted gone; echo same > twin");
  f.host("echo host | tee yours both deleted added gone/new; rm -r removed d; echo same > twin");
  const RefreshReport report = must(f.refresh());
  CHECK(report.has_conflicts);
  CHECK(mentions(report.notes, "/work/added, /work/both, /work/deleted, /work/removed"));
  CHECK(f.guest("grep -r . | sort | xargs") ==
        "added:guest both:guest d/new:guest gone/new:host mine:guest removed:guest twin:same yours:host\n");
  CHECK(mentions(f.logged("file_withheld", {"direction", "reason"}), "/work/both in conflict"));
  CHECK(f.write_back().outcome == Writeback::conflict);
  CHECK(f.host("grep -r . | sort | xargs") ==
        "added:host both:host d/new:guest deleted:host gone/new:host mine:guest twin:same yours:host\n");
}

TEST_CASE("an edit that the task makes during a refresh is not overwritten") {
  Fixture f;
  f.host("echo old | tee a z");
  f.start();
  f.host("echo host | tee a z");
  CHECK(must(f.refresh({}, "grep -q guest z || echo guest > z")).has_conflicts);
  CHECK(f.guest("cat a z; ls -A") == "host\nguest\na\nz\n");

  f.host("echo again > a");
  const auto refused = f.refresh({}, "touch a");
  CHECK((fails_with(refused, "keeps changing /work/a") && refused.error().kind == ErrorKind::conflict));
  CHECK(f.guest("cat a") == "host\n");
}

TEST_CASE("a refresh withholds what a start would, and write-back then guards it") {
  Repository f;
  f.host("echo registry=x > .npmrc");
  f.start();
  f.host(
      "echo SECRET | tee .env .env.local; echo //r/:_authToken=SECRET >> .npmrc; mkdir hooks; touch "
      "hooks/pre-commit;"
      "git remote add origin https://u:SECRET@example.com/r; git config core.hooksPath hooks");
  CHECK(mentions(must(f.refresh()).notes, "/work/.env.local"));
  CHECK(f.guest("grep -r SECRET . || git remote") == "origin\n");
  f.guest("echo guest | tee .env.local .npmrc hooks/pre-commit");
  CHECK(f.write_back().outcome == Writeback::complete);
  CHECK(withheld_out(f) ==
        Lines{"/work/.env.local withheld_in", "/work/.npmrc withheld_in", "/work/hooks/pre-commit git_hook"});
}

TEST_CASE("host and guest commit in turns on one checkout") {
  Repository f;
  f.start();
  f.guest("git config user.name Agent");
  for (const char* chore :
       {"true", "git gc -q --prune=now", "git checkout -qb topic$$", "git pack-refs --all"}) {
    CAPTURE(std::string(chore));
    f.guest("echo guest >> a; git status -s; git stash -q; git stash pop -q");
    f.host(fmt::format(
        "echo host >> b; git commit -qam host; git config branch.x.remote r$$; {}; git status -s", chore));
    CHECK(must(f.refresh()).notes == Lines{});
    CHECK(f.guest("git rev-parse HEAD; git status -s") == f.host("git rev-parse HEAD") + " M a\n");
    f.guest(fmt::format("git commit -qam guest; {}", chore));
    const auto report = f.write_back();
    CHECK_MESSAGE(report.outcome == Writeback::complete, join(report.notes, "\n"));
    CHECK(f.host("git fsck --no-dangling; git status -s; git log -2 --format='%s %an'") ==
          "guest Agent\nhost Caller\n");
    CHECK(f.host("git config branch.x.remote") == f.guest("git config branch.x.remote"));
    CHECK(!must(f.refresh()).has_conflicts);
  }
}

TEST_CASE("a new object comes back into a folder that the host's git has pruned") {
  Repository f;
  f.host("mkdir -p .git/objects/$(echo new | git hash-object --stdin | cut -c-2)");
  f.start();
  f.host("git repack -dq; find .git/objects/?? -type d -empty -delete 2>/dev/null || true");
  refresh_cleanly(f);
  f.guest("echo new > a; git commit -qm guest a");
  write_back_cleanly(f);
  CHECK(f.host("git fsck --no-dangling; git show HEAD:a") == "new\n");
}

TEST_CASE("if both have committed, the guest's repository stays whole until it is reset") {
  Repository f;
  f.start();
  const std::string commit =
      f.guest("git checkout -qb mine; echo guest > a; git commit -qam guest; git rev-parse HEAD");
  f.host("echo host > b; git commit -qam host; git tag v1");
  const RefreshReport report = must(f.refresh());
  CHECK((report.has_conflicts && mentions(report.notes, "guest: /work/.git") &&
         mentions(report.notes, "--reset-git")));
  CHECK(f.guest("git fsck --no-dangling; git rev-parse HEAD; git tag; git status -s") == commit + " M b\n");

  CHECK(!must(f.refresh({.resets_git = true})).has_conflicts);
  CHECK(f.guest("git rev-parse mine; git log -1 --format=%s; git status -sb") ==
        commit + "host\n## main\n M a\n");
  f.guest("git commit -qam again");
  write_back_cleanly(f);
  CHECK(f.host("git fsck --no-dangling; git status -s; git log --format=%s") == "again\nhost\nfirst\n");
}

TEST_CASE("a repository is not refreshed under a running git, or across a change of HEAD") {
  for (const char* edit : {"touch .git/index.lock", "git symbolic-ref HEAD refs/heads/other"}) {
    Repository f;
    f.start();
    const std::string before = f.guest(std::string(edit) + "; cksum .git/index .git/refs/heads/main");
    f.host("echo host > b; git commit -qam host");
    CHECK(must(f.refresh()).has_conflicts);
    CHECK(f.guest("cksum .git/index .git/refs/heads/main") == before);
  }
}

TEST_CASE("a task cannot remove a repository of its own once the host has committed in it") {
  Fixture f;
  f.start();
  f.guest(
      "git init -q --template= r; git -C r -c user.name=a -c user.email=a@b commit -q --allow-empty -m "
      "guest");
  f.write_back();
  f.host("git -C r commit -q --allow-empty -m host");
  CHECK(!must(f.refresh()).has_conflicts);
  f.guest("rm -rf r/.git");
  f.write_back();
  CHECK(f.host("git -C r log --format=%s") == "host\nguest\n");
}

TEST_CASE("with --changes-to, a refresh does not undo what waits for review") {
  Fixture f;
  f.host("echo old | tee a b");
  f.spec.changes_to = f.folder / "review";
  f.start();
  f.guest("echo guest | tee a new");
  f.write_back();
  f.host("echo host | tee b c");
  refresh_cleanly(f);
  CHECK(f.guest("cat a b c new; rm c") == "guest\nhost\nhost\nguest\n");
  write_back_cleanly(f);
  CHECK(f.host("cd ../review; cat deleted.txt; ls work") == "/work/c\na\nnew\n");
}

TEST_CASE("a single file is refreshed in place, and a source that has moved is refused") {
  Fixture f;
  f.host("mkdir d; echo old > d/note");
  f.spec.mounts = {{f.source + "/d/note", "/n", true}};
  f.start();
  const std::string inode = f.guest("stat -c %i file");
  f.host("echo new > d/note");
  refresh_cleanly(f);
  CHECK(f.guest("stat -c %i file; cat file; ls -A") == inode + "new\nfile\n");
  f.host("mv d e; mkdir d; echo other > d/note");
  CHECK(f.refresh().error().kind == ErrorKind::conflict);
}

}  // namespace
}  // namespace mayfly

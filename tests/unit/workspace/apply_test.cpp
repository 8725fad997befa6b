#include "workspace/review/apply.h"

#include "lib/base/error_kind.h"
#include "tests/unit/workspace/random_edits.h"
#include "tests/unit/workspace/repository.h"

namespace mayfly {
namespace {

template <typename Base>
struct Reviewed : Base {
  Reviewed() { this->spec.changes_to = review; }

  void run(const std::string& task) {
    this->start();
    this->guest(task);
    this->write_back();
  }

  Result<WritebackReport> apply(FolderRequest request = {}) const {
    if (request.folder.empty()) request.folder = review;
    return apply_folder(this->home, request);
  }

  Writeback outcome(const FolderRequest& request = {}) const { return must(apply(request)).outcome; }
  std::string texts() const { return this->host("grep -r . --exclude-dir=.git | sort | xargs"); }

  std::string review = this->folder / "review";
};

TEST_CASE("after any edits and write-backs to a review folder, applying it gives the guest's tree") {
  RandomEdits edits(3);
  for (int round = 0; round < 6; ++round) {
    Reviewed<Fixture> f;
    f.host(edits());
    f.run(edits());
    f.guest(edits());
    f.write_back();
    const std::string folder = f.listing(f.review);
    CHECK(must(f.apply()).notes == Lines{});
    REQUIRE(f.listing(f.source) == f.listing(f.folder / "guest/merged-0"));
    CHECK(f.listing(f.review) == folder);
  }
}

TEST_CASE("some of a folder can be shown and applied, and then the rest") {
  Reviewed<Fixture> f;
  f.host("echo old | tee a b gone");
  f.run("mkdir -p d/e; echo new | tee a b d/e/f d/g; rm gone");
  CHECK(f.save_patch(must(diff_folder(f.home, {f.review, {{"a", "gone"}}}))) == Lines{});
  CHECK(f.host("git apply --numstat ../patch") == "1\t1\ta\n0\t1\tgone\n");

  const auto refused = f.apply({.choice = {{"a", "typo"}}});
  CHECK((fails_with(refused, "no change to 'typo'") && refused.error().kind == ErrorKind::invalid));
  CHECK(f.texts() == "a:old b:old gone:old\n");
  CHECK(f.outcome({.choice = {{"a", "/work/d/e", f.review + "/work/gone"}}}) == Writeback::complete);
  CHECK(f.texts() == "a:new b:old d/e/f:new\n");
  for (int again = 0; again < 2; ++again) CHECK(f.outcome() == Writeback::complete);
  CHECK(f.texts() == "a:new b:new d/e/f:new d/g:new\n");
  CHECK(std::ranges::count(f.logged("file_out", {"kept_in"}), "/work/b") == 1);

  f.guest("echo newer > a");
  f.write_back();
  CHECK(f.outcome() == Writeback::complete);
  CHECK(f.host("cat a") == "newer\n");
}

TEST_CASE("applying overwrites and removes nothing that the host has changed since, unless forced") {
  Reviewed<Fixture> f;
  f.host("mkdir d; echo old | tee edit gone d/f fine");
  f.run("mkdir dir; echo guest | tee edit added fine dir/f; rm -r gone d");
  f.host(
      "echo host | tee edit gone added d/new dir unnamed ../review/work/unnamed; echo x >> unnamed;"
      "printf '/work/mine\\r\\n' >> ../review/deleted.txt; echo host > mine");
  const auto report = must(f.apply());
  CHECK((report.outcome == Writeback::conflict && mentions(report.notes, "/work/added")));
  CHECK(f.texts() ==
        "added:host d/new:host dir:host edit:host fine:guest gone:host mine:host unnamed:host unnamed:x\n");
  CHECK(!exists(f.kept));
  CHECK(f.outcome({.overwrites = true}) == Writeback::complete);
  CHECK(f.texts() == "added:guest d/new:host dir/f:guest edit:guest fine:guest unnamed:host\n");
}

TEST_CASE("what is planted in a folder meets the guards, even with force") {
  Reviewed<Repository> f;
  f.host("echo old > settings");
  f.spec.protect = {f.source + "/settings"};
  f.run("echo new > a");
  f.host(
      "cd ../review/work; mkdir -p .git/hooks; echo bad | tee .git/hooks/pre-commit .env .mcp.json settings;"
      "ln -s /etc/passwd out; echo /work/.git/HEAD > ../deleted.txt");
  const std::string before = f.host("echo new > ../a; cat ../a settings .env .git/HEAD; ls -A . .git/hooks");
  CHECK(mentions(must(f.apply({.overwrites = true})).notes, "withheld"));
  CHECK(f.host("cat a settings .env .git/HEAD; ls -A . .git/hooks") == before);
  must(f.apply({.include = {".mcp.json"}}));
  CHECK(f.host("cat .mcp.json") == "bad\n");

  f.host("rm -r ../review/work; ln -s ../source/.ssh ../review/work");
  CHECK(!f.apply());
}

TEST_CASE("a reviewed commit is applied, but never over the host's own") {
  for (const std::string meanwhile :
       {"git status -s; git config a.b c", "git commit -q --allow-empty -m host",
        "git commit -q --allow-empty -m host; git pack-refs --all"}) {
    CAPTURE(meanwhile);
    Reviewed<Repository> f;
    f.host("git remote add origin https://u:token@example.com/r; git pack-refs --all");
    f.run("echo new > a; git commit -qam guest; git config branch.main.remote origin");
    f.host("touch b; " + meanwhile);
    const bool has_moved = meanwhile.starts_with("git commit");
    CHECK(f.outcome({.overwrites = true}) == (has_moved ? Writeback::conflict : Writeback::complete));
    CHECK(f.host("git fsck --no-dangling; git log -1 --format=%s; git status -s") ==
          (has_moved ? "host\n M a\n" : "guest\n"));
    if (!has_moved)
      CHECK(f.host("git config a.b; git config branch.main.remote; git config remote.origin.url") ==
            "c\norigin\nhttps://u:token@example.com/r\n");
  }
}

TEST_CASE("a kept folder is applied once the host's own edit is out of the way") {
  Fixture f;
  f.host("echo old > a");
  f.start();
  f.guest("echo guest | tee a .mcp.json");
  f.host("echo host > a");
  CHECK(f.write_back().outcome == Writeback::conflict);
  CHECK(must(apply_folder(f.home, {f.kept})).outcome == Writeback::conflict);
  f.host("echo old > a");
  CHECK(must(apply_folder(f.home, {f.kept})).outcome == Writeback::complete);
  CHECK(f.host("cat a") == "guest\n");
  CHECK(fails_with(apply_folder(f.home, {f.withheld}), "only for reading"));

  f.host("rm -r " + f.kept);
  f.clear_up();
  CHECK(f.host("ls ../home/provenance").empty());
}

TEST_CASE("what was kept because a disk failed is applied only by force") {
  Fixture f;
  f.start();
  f.guest("echo guest > a");
  f.check_disks = [] { return Result<>(fail("a disk failed")); };
  f.write_back();
  CHECK(fails_with(apply_folder(f.home, {f.kept}), "may be damaged"));
  CHECK(must(apply_folder(f.home, {.folder = f.kept, .overwrites = true})).outcome == Writeback::complete);
  CHECK(f.host("cat a") == "guest\n");
}

TEST_CASE("a folder with no record needs its source named, and replaces nothing unasked") {
  Reviewed<Fixture> f;
  f.host("echo old | tee a gone");
  f.run("echo new | tee a b; rm gone");
  f.host("mv ../review ../moved");
  FolderRequest request{f.folder / "moved"};
  CHECK(fails_with(f.apply(request), "no record"));
  request.mounts = {{f.source, "/elsewhere"}};
  CHECK(fails_with(f.apply(request), "no changes to /elsewhere"));
  request.mounts = {{f.source, "/work"}};
  CHECK(f.outcome(request) == Writeback::conflict);
  CHECK(f.texts() == "a:old b:new gone:old\n");
  request.overwrites = true;
  CHECK(f.outcome(request) == Writeback::complete);
  CHECK(f.texts() == "a:new b:new\n");
}

TEST_CASE("nested mounts and single files go to their own sources, and none through a symlink") {
  Reviewed<Fixture> f;
  f.host("mkdir outer inner; echo old > note");
  f.spec.mounts = {{f.source + "/outer", "/w", true},
                   {f.source + "/inner", "/w/in", true},
                   {f.source + "/note", "/w/n", true}};
  f.start();
  for (std::size_t disk = 0; disk < 3; ++disk) f.guest(fmt::format("echo {} > file", disk), disk);
  f.write_back();
  f.host("mv inner other; ln -s other inner");
  CHECK(fails_with(f.apply(), "cannot find"));
  f.host("rm inner; mv other inner");
  CHECK(must(f.apply()).notes == Lines{});
  CHECK(f.texts() == "inner/file:1 note:2 outer/file:0\n");
}

}  // namespace
}  // namespace mayfly

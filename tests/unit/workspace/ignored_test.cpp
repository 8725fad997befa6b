// --skip-ignored, and --exclude in the guest.
#include "tests/unit/workspace/fixture.h"

namespace mayfly {
namespace {

constexpr const char* list_files =
    "find . -name .git -prune -o ! -type d -printf '%P\\n' | LC_ALL=C sort | xargs";

// A repository in which `secret.log`, `deps/` and `sub/local` are ignored, and the host has all three.
class Project : public Fixture {
 public:
  Project() {
    spec.skip_ignored = true;
    host(
        "git init -q; mkdir sub deps; printf '*.log\\ndeps/\\nout/\\n' > .gitignore; echo local > "
        "sub/.gitignore;"
        "echo old | tee main sub/file; git add .; git commit -qm first;"
        "echo host | tee secret.log deps/hosts sub/local");
  }

  bool has_sent(std::string_view text) const { return all_streams.find(text) != std::string::npos; }
  bool host_ignores(const std::string& path) const {
    return host("git status --porcelain --ignored -uall").find("!! " + path + "\n") != std::string::npos;
  }
};

TEST_CASE("a mount has exactly the files that git does not ignore") {
  Fixture f;
  f.spec.skip_ignored = true;
  f.host(R"(git init -q; mkdir -p logs/deep build keep/not ':(odd)' nested vendor/lib .git/info
    printf '\357\273\277*.log\r\n\r\n!wanted.log\r\nbuild/\r\nkeep/*\r\n!keep/this\r\n/vendor\r\nlogs\r\n\\!bang\r\n' > .gitignore
    echo '*.global' > ../ignore; git config --global core.excludesFile "$PWD/../ignore"
    echo '*.info' > .git/info/exclude
    touch a.log wanted.log tracked.log logs/deep/a build/tracked build/made keep/this keep/that keep/not/x \
      ':(odd)/a' ':(odd)/a.log' a.global a.info '!bang' nested/a.log nested/own nested/a.global vendor/lib/a
    git add -f tracked.log build/tracked; git commit -qm first
    git -C nested init -q; echo own > nested/.gitignore; git -C vendor/lib init -q)");
  f.start();
  CHECK(
      f.guest(list_files) ==
      ".gitignore :(odd)/a build/tracked keep/this nested/.gitignore nested/a.log tracked.log wanted.log\n");
  CHECK(f.guest("git reflog | wc -l; git status --porcelain -uno") == "1\n");
  CHECK(f.logged("file_withheld", {"reason"}) ==
        Lines{"/work/!bang ignored", "/work/:(odd)/a.log ignored", "/work/a.global ignored",
              "/work/a.info ignored", "/work/a.log ignored", "/work/build/made ignored",
              "/work/keep/not ignored", "/work/keep/that ignored", "/work/logs ignored",
              "/work/nested/a.global ignored", "/work/nested/own ignored", "/work/vendor ignored"});
  CHECK(f.workspace->notes().empty());

  f.spec.skip_ignored = false;
  f.start();
  CHECK(f.guest("ls logs/deep") == "a\n");
}

TEST_CASE("a mount that is in no repository ignores nothing") {
  Fixture f;
  f.spec.skip_ignored = true;
  f.host("echo '*.log' > .gitignore; touch a.log");
  f.start();
  f.guest("mv a.log b.log");
  CHECK(f.end().empty());
  CHECK(f.host(list_files) == ".gitignore b.log\n");
}

TEST_CASE("a mount inside a repository has the rules from above it, and none of its config's programs runs") {
  Project f;
  f.host(R"(echo old > sub/tracked.log; git add -f sub/tracked.log; touch sub/a.log
    git config core.fsmonitor "touch $PWD/../ran; false")");
  f.spec.mounts = {{f.source + "/sub", "/work", true}};
  f.start();
  CHECK(f.guest(list_files) == ".gitignore file tracked.log\n");
  f.guest("echo new | tee tracked.log b.log local");
  f.write_back();
  CHECK(f.host("cd sub; grep -r . * | xargs") == "file:old local:host tracked.log:new\n");
  CHECK(!exists(f.folder / "ran"));

  f.spec.mounts = {{f.source + "/deps", "/work", true}};
  CHECK(fails_with(f.try_start(), "git ignores all of it"));
  f.spec.include = {"deps"};
  f.start();
  CHECK(f.guest(list_files) == "hosts\n");
}

TEST_CASE("ignored files never travel, and are named once, at the end") {
  Project f;
  f.start();
  f.guest(R"(mkdir -p deps/a sub/out/inner new/.venv/lib; echo '*' > new/.venv/.gitignore; echo new > main
    echo PAYLOAD | tee deps/a/b deps/hosts secret.log sub/local sub/out/inner/x new/.venv/lib/y; touch new/file)");
  CHECK(must(f.diff()).empty());
  CHECK(f.host("grep '^diff' ../patch | cut -d' ' -f3 | xargs") == "a/main a/new/file\n");
  CHECK(!f.has_sent("PAYLOAD"));
  f.all_streams.clear();
  CHECK(f.write_back().notes.empty());
  CHECK(must(f.refresh()).notes.empty());
  for (const char* unseen : {"PAYLOAD", "deps/a", "out/inner", "lib/y"}) CHECK(!f.has_sent(unseen));
  CHECK(f.host(list_files) ==
        ".gitignore deps/hosts main new/file secret.log sub/.gitignore sub/file sub/local\n");
  CHECK(f.host("cat deps/hosts secret.log sub/local main; ls -A new") == "host\nhost\nhost\nnew\nfile\n");
  CHECK(f.end() == Lines{"ignored paths stayed in the sandbox: /work/deps, /work/new/.venv/.gitignore, "
                         "/work/new/.venv/lib, /work/secret.log and 2 more (--include lets one through)"});
  CHECK(std::ranges::count(f.logged("file_withheld", {"direction", "reason"}), "/work/sub/out out ignored") ==
        1);
}

TEST_CASE("the host drops what is ignored or excluded, whatever the guest sends") {
  Project f;
  f.spec.exclude = {"*.tmp"};
  f.has_old_agent = true;
  f.start();
  f.guest("mkdir out; echo PAYLOAD | tee out/a secret.log a.tmp; ln -s main deps");
  CHECK(f.write_back().outcome == Writeback::complete);
  CHECK(f.has_sent("PAYLOAD"));
  CHECK(f.host("ls | xargs; cat secret.log deps/hosts") == "deps main secret.log sub\nhost\nhost\n");
}

TEST_CASE("--include lets an ignored path through, in both directions") {
  Project f;
  f.host("touch deps/wanted");
  f.spec.include = {"secret.log", "deps/wanted", "out/report"};
  f.start();
  CHECK(f.guest(list_files) == ".gitignore deps/wanted main secret.log sub/.gitignore sub/file\n");
  f.guest(
      "mkdir out; echo new | tee secret.log deps/wanted out/report; echo PAYLOAD | tee out/other deps/hosts");
  CHECK(f.write_back().outcome == Writeback::complete);
  CHECK(f.host("grep -r . secret.log deps out | sort | xargs") ==
        "deps/hosts:host deps/wanted:new out/report:new secret.log:new\n");
  CHECK(!f.has_sent("PAYLOAD"));
}

TEST_CASE("each side's ignored files survive the removal of their folder on the other") {
  Project f;
  f.host("mkdir one two; touch one/file two/file one/hosts.log");
  f.start();
  f.guest("rm -r one; mkdir two/deps; touch two/deps/guests");
  f.host("rm -r two");
  CHECK(!must(f.refresh()).has_conflicts);
  CHECK(f.write_back().outcome == Writeback::complete);
  CHECK(f.host("find one; test ! -e two") == "one\none/hosts.log\n");
  CHECK(f.guest("find two") == "two\ntwo/deps\ntwo/deps/guests\n");

  f.host("touch two");
  CHECK(must(f.refresh()).has_conflicts);
  CHECK(f.guest("ls two/deps") == "guests\n");
}

TEST_CASE("a path that comes to be ignored stays on both sides, and is then each side's own") {
  Project f;
  f.host("mkdir packed; echo old > packed/a");
  f.start();
  f.guest("mkdir made; echo old | tee made/a made/b");
  f.write_back();
  f.host("printf 'made\\npacked\\nmain\\n' >> .gitignore");
  SUBCASE("after a refresh") { CHECK(!must(f.refresh()).has_conflicts); }
  SUBCASE("with no refresh") {}
  CHECK(f.guest("cat packed/a made/a") == "old\nold\n");
  f.guest("rm -r packed made/a; echo new | tee made/b main");
  CHECK(f.write_back().outcome == Writeback::complete);
  f.guest("rm -r made");
  CHECK(f.write_back().outcome == Writeback::complete);
  CHECK(f.host("cat packed/a made/a made/b main") == "old\nold\nold\nnew\n");
}

TEST_CASE("a path that stops being ignored comes back with the same sync") {
  Project f;
  f.start();
  f.guest("mkdir -p out/deps; echo new > out/a; echo PAYLOAD > out/deps/b");
  f.write_back();
  CHECK(f.host("test -e out || echo none") == "none\n");
  SUBCASE("by the host's rules") { f.host("sed -i /out/d .gitignore"); }
  SUBCASE("by the task's rules") { f.guest("sed -i /out/d .gitignore"); }
  SUBCASE("by the task's index") { f.guest("git add -f out/a"); }
  const auto report = f.write_back();
  CHECK(report.outcome == Writeback::complete);
  CHECK(report.notes.empty());
  CHECK(f.host("grep -r . out") == "out/a:new\n");
  CHECK(!f.has_sent("PAYLOAD"));
}

TEST_CASE("a task may add rules, and move them") {
  Project f;
  f.start();
  f.guest(
      "printf 'target\\nmain\\n/sub/local\\n' >> .gitignore; rm sub/.gitignore; echo new > main;"
      "mkdir target; echo PAYLOAD > target/a");
  CHECK(f.write_back().notes.empty());
  CHECK(f.host("cat main; tail -1 .gitignore; ls -A sub | xargs") == "new\n/sub/local\nfile local\n");
  CHECK(!f.has_sent("PAYLOAD"));
}

TEST_CASE("a change that would uncover an ignored file of the host's is withheld") {
  for (const char* attempt : {
           "sed -i /log/d .gitignore",
           "sed -i /deps/d .gitignore",
           "echo '!secret.log' >> .gitignore",
           "printf 'deps/*\\n!deps/hosts\\n*.log\\n' > .gitignore",
           "rm .gitignore",
           "rm -r sub",
           "echo '!*' > sub/.gitignore",
           "mv sub/.gitignore sub/rules; ln -s rules sub/.gitignore",
           "rm sub/.gitignore; mkdir sub/.gitignore; touch sub/.gitignore/a",
           "echo '!*.log' > plain/.gitignore",
           "echo guest > secret.log; git add -f secret.log",
           "mkdir deps; touch deps/hosts; git add -f deps; git commit -qm deps",
           "touch sub/local; git add -fN sub/local",
           "git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),deps",
           "git -C plain init -q",
       }) {
    CAPTURE(attempt);
    Project f;
    f.host("mkdir plain; echo host > plain/a.log");
    f.start();
    f.guest(std::string(attempt) + "; echo new > main");
    CHECK(mentions(must(f.diff()), "would uncover your ignored files"));
    const auto report = f.write_back();
    CHECK(report.outcome == Writeback::complete);
    CHECK(mentions(report.notes, "would uncover your ignored files"));
    CHECK(f.host("cat main; git rev-list --count HEAD") == "new\n1\n");
    for (const char* path : {"secret.log", "deps/hosts", "sub/local", "plain/a.log"})
      CHECK(f.host_ignores(path));
    f.start();
    CHECK(f.guest("grep -rlx host . || true").empty());
  }
}

TEST_CASE("a nested repository's ignored files stay covered") {
  Project f;
  f.start();
  f.guest("git init -q inner; echo own > inner/.gitignore");
  f.write_back();
  f.host("echo host > inner/own");
  SUBCASE("though an outer rule hides the repository") {
    f.guest("echo inner >> .gitignore; : > inner/.gitignore");
  }
  SUBCASE("though the task made the repository") { f.guest("rm -rf inner/.git"); }
  CHECK(mentions(f.write_back().notes, "would uncover your ignored files"));
  CHECK(f.host("cd inner; ls -A | xargs; git check-ignore own") == ".git .gitignore own\nown\n");
}

TEST_CASE("a linked worktree's index cannot uncover a file either") {
  Project f;
  f.host("git worktree add -q ../linked; echo host > ../linked/a.log");
  const std::string linked = f.folder / "linked";
  f.spec.mounts = {{linked, "/work", true}};
  f.start();
  const auto& disks = f.workspace->disks();
  const std::size_t git = disks[0].guest_path == "/work" ? 1 : 0;
  CHECK(f.guest(list_files, 1 - git) == ".gitignore main sub/.gitignore sub/file\n");
  const char* stage =
      "GIT_INDEX_FILE=$PWD/{} git --git-dir=. update-index --add --cacheinfo "
      "100644,$(git --git-dir=. rev-parse HEAD:main),{}";
  SUBCASE("its own") { f.guest(fmt::format(fmt::runtime(stage), "worktrees/linked/index", "a.log"), git); }
  SUBCASE("that of the main one") { f.guest(fmt::format(fmt::runtime(stage), "index", "secret.log"), git); }
  CHECK(mentions(f.write_back().notes, "would uncover your ignored files"));
  CHECK(f.host("git status --porcelain; git -C ../linked status --porcelain").empty());
}

TEST_CASE("with --changes-to, what is ignored or would uncover stays out of the folder") {
  Project f;
  f.spec.changes_to = f.folder / "review";
  f.start();
  f.guest(
      "echo target >> .gitignore; echo > sub/.gitignore; mkdir target; echo PAYLOAD | tee target/a a.log");
  f.write_back();
  f.write_back();
  CHECK(f.host(std::string("cd ../review/work; ") + list_files) == ".gitignore\n");
  CHECK(!f.has_sent("PAYLOAD"));
}

TEST_CASE("if git cannot say what it ignores, the changes are kept and not applied") {
  Project f;
  f.start();
  f.guest("echo new | tee main a.log");
  f.host("echo '[broken' >> ../gitconfig");
  CHECK(f.write_back().outcome == Writeback::lost);
  CHECK(f.host("cat main " + f.kept + "/work/main; test ! -e a.log") == "old\nnew\n");
}

TEST_CASE("what --exclude names does not leave the guest, and is named once, at the end") {
  Fixture f;
  f.spec.exclude = {"cache", "*.tmp", "logs"};
  f.spec.include = {"cache/wanted"};
  f.start();
  f.guest(
      "git init -q;"
      "mkdir -p cache/deep .git/logs; touch cache/wanted .git/logs/HEAD; echo PAYLOAD | tee cache/deep/a "
      "a.tmp");
  CHECK(!mentions(must(f.diff()), "excluded"));
  CHECK(!mentions(f.write_back().notes, "excluded"));
  CHECK(f.all_streams.find("PAYLOAD") == std::string::npos);
  CHECK(f.host(std::string(list_files) + "; ls .git/logs/HEAD") == "cache/wanted\n.git/logs/HEAD\n");
  CHECK(f.end() == Lines{"excluded paths stayed in the sandbox: /work/a.tmp, /work/cache/deep (--include "
                         "lets one through)"});
}

}  // namespace
}  // namespace mayfly

#include "lib/base/process.h"
#include "lib/base/text.h"
#include "tests/unit/workspace/repository.h"
#include "workspace/git/config.h"

namespace mayfly {
namespace {

TEST_CASE("a commit comes back under the caller's name, and withheld files stay tracked") {
  for (const std::string variant : {"2", "3", "4", "sha256", "split"}) {
    CAPTURE(variant);
    const bool sha256 = variant == "sha256";
    Repository f(sha256 ? "--object-format=sha256" : "");
    f.host("git update-index --assume-unchanged b");
    if (variant == "3")
      f.host("touch c; git add -N c; git commit -qm second c; git update-index --skip-worktree c");
    if (variant == "4") f.host("git update-index --index-version 4");
    if (variant == "split") {
      f.host(
          "seq 200 | xargs touch; git add .; git config splitIndex.maxPercentChange 100;"
          "git config core.splitIndex true; git update-index --split-index; git rm -qf 7 150;"
          "echo x | tee 3 199 added; git add .; git commit -qm second");
    }
    f.start();
    CHECK(f.guest("git fsck; git status --porcelain").empty());
    f.guest("echo new > a; git add -A; git commit -qam edit");
    CHECK(f.write_back().notes == Lines{});
    const Lines out = f.logged("file_out", {"sha256"});
    CHECK(mentions(out, "/work/.git/index " + f.host("sha256sum .git/index").substr(0, 64)));
    CHECK(f.host("git fsck; git status --porcelain; git show --format='%an <%ae>' --name-status") ==
          "Caller <caller@example.com>\n\nM\ta\n");
    CHECK(f.host("git ls-files -v | grep ^h") == "h b\n");
  }
}

TEST_CASE("what the caller's config says reaches a process that cannot read it") {
  Repository f;
  f.host("git config --global filter.s.clean 'sh strip.sh'");
  const Lines variables = must(workspace_needs(f.spec, f.home)).environment;
  const auto parts = split(variables.back(), '=');
  const std::string name(parts[0]);
  ::setenv(name.c_str(), std::string(parts[1]).c_str(), 1);
  f.host("rm ../gitconfig");
  f.start();
  ::unsetenv(name.c_str());
  CHECK(f.guest("git config user.name; echo evil > strip.sh") == "Caller\n");
  f.write_back();
  CHECK(withheld_out(f) == Lines{"/work/strip.sh git_program"});
}

TEST_CASE("`git status`, on either side, is no change") {
  Repository f;
  f.start();
  f.guest("git status");
  f.write_back();
  CHECK(f.logged("file_out").empty());
  f.guest("echo new > a; git commit -qam edit");
  f.host("touch -d @9 b; git status");
  CHECK(f.write_back().outcome == Writeback::complete);
}

TEST_CASE("a repository that moved on the host gets none of the guest's git changes") {
  for (const char* meanwhile : {"git commit -q --allow-empty -m host", "git pack-refs --all",
                                "touch .git/index.lock", "git symbolic-ref HEAD refs/heads/other"}) {
    Repository f;
    f.start();
    f.guest("echo new > a; git commit -qam edit");
    f.host(meanwhile);
    const std::string before = f.listing(f.source + "/.git");
    const auto report = f.write_back();
    CHECK(report.outcome == Writeback::conflict);
    CHECK(mentions(report.notes, "stays: /work/.git\n"));
    CHECK(f.listing(f.source + "/.git") == before);
    CHECK(f.host("cat a " + f.kept + "/work/.git/COMMIT_EDITMSG") == "new\nedit\n");
  }
}

TEST_CASE("git config enters without credentials") {
  Repository f;
  f.host(
      R"(git remote add origin https://me:SECRET@example.com/r.git; git remote add ssh ssh://git@example.com/r
    git remote add token https://SECRET@example.com/r.git?SECRET; git config http.https://example.com/.extraHeader SECRET
    git config credential.helper '!echo SECRET'; git config url.https://SECRET@example.com/.insteadOf x
    git config github.token SECRET; git config alias.up '!curl -u SECRET'; git config commit.gpgSign true
    git config user.name Local; git init -q --bare --template= .git/modules/m; cp .git/config .git/modules/m/config
    cp .git/config .git/config.worktree)");
  const std::string config = f.host("cat .git/config");
  f.start();
  CHECK(f.guest("grep -rl SECRET . || true").empty());
  CHECK(f.guest("git remote get-url origin; git remote get-url ssh; git commit -q --allow-empty -m x; git "
                "log -1 --format=%an") == "https://example.com/r.git\nssh://git@example.com/r\nLocal\n");
  CHECK(mentions(f.workspace->notes(), "credentials in git config"));
  CHECK(f.write_back().notes == Lines{});
  CHECK(f.host("cat .git/config") == config);
}

TEST_CASE("config is read as git reads it") {
  const std::string text =
      "\xEF\xBB\xBF# c\r\n[Core] Bare\r\n\ta = \" x \"y  z ; c\n\n b=1\\\n2\\t\\\"\\n\n[s "
      "\"A\\\"b\"]k=#\n[old.Sub]\nk = \";\"";
  Fixture f;
  must(write_file(f.source + "/given", text));
  must(write_file(f.source + "/written", workspace::format_git_config(workspace::parse_git_config(text))));
  CHECK(f.host("git config -f written -l") == f.host("git config -f given -l | sed s/bare/bare=true/"));
}

TEST_CASE("nothing that makes the host's git run code comes back") {
  Repository f;
  f.host(
      "mkdir scripts; touch scripts/push .git/hooks/old; ln -s ../../scripts/push .git/hooks/pre-push;"
      "git config core.hooksPath .husky/_; git config include.path ../shared.cfg");
  const std::string config = f.host("cat .git/config");
  f.start();
  f.guest(R"(git branch config; git branch hooks/x; git config core.fsmonitor evil; rm .git/hooks/old
    mkdir -p .git/modules/a/b/hooks .git/objects/info .git/rebase-merge sub/.GIT/hooks ptr ln .husky src/hooks
    for f in .git/hooks/pre-commit .git/config.worktree .git/commondir .git/modules/a/b/config .git/index.lock \
      .git/modules/a/b/hooks/h .git/objects/info/alternates sub/.GIT/hooks/h ptr/.git ptr/commondir \
      .husky/pre-commit scripts/push shared.cfg src/hooks/use.js src/config; do echo evil > $f; done
    echo 'exec evil' > .git/rebase-merge/git-rebase-todo; ln -s ../src ln/.git; ln -s ../src .git/worktrees)");
  const auto report = f.write_back();
  CHECK(report.outcome == Writeback::complete);
  CHECK(mentions(report.notes, "withheld git hooks from the host: /work/.git/hooks/old, "));
  CHECK(f.host("grep -rl evil . | sort | xargs; git branch | xargs; ls .git/hooks | xargs") ==
        "./src/config ./src/hooks/use.js\nconfig hooks/x * main\nold pre-push\n");
  CHECK(f.host("cat .git/config; find ln .git -maxdepth 1 -type l") == config);
  CHECK(withheld_out(f).size() == 18);
}

TEST_CASE("--include lets one guarded file through, but not by the name of a folder above it") {
  Repository f;
  f.spec.include = {"pre-commit", "*.pem"};
  f.start();
  f.guest(
      "mkdir -p x.pem/.git/hooks; touch .git/hooks/pre-commit .git/hooks/pre-push x.pem/.git/hooks/pre-push");
  f.write_back();
  CHECK(f.host("find . -name 'pre-*'") == "./.git/hooks/pre-commit\n");
}

TEST_CASE("a repository made in the guest comes back usable, with a plain config") {
  Fixture f;
  f.start();
  f.guest(R"(git init -q --object-format=sha256 new; cd new; touch a; git add a
    git -c user.name=G -c user.email=g@example.com commit -qm made; git clone -q --bare . ../bare
    git remote add origin https://example.com/r.git; git remote add bad 'ext::evil'
    for r in . ../bare; do git -C $r config core.fsmonitor evil; git -C $r config alias.x '!evil'; done
    echo evil > ../bare/hooks/update)");
  CHECK(f.write_back().outcome == Writeback::complete);
  CHECK(f.host("grep -rl evil . || true; git -C bare log --format=%s; cd new; git fsck; git status -s; git "
               "remote get-url origin") == "made\nhttps://example.com/r.git\n");
  const Lines logged = f.logged("file_out");
  CHECK(f.write_back().notes == Lines{});
  CHECK(f.logged("file_out") == logged);
}

TEST_CASE("a config that one run left cannot become a repository's in the next") {
  Fixture f;
  f.host("mkdir r; echo '[core] fsmonitor = evil' > r/config; echo 'ref: refs/heads/main' > r/HEAD");
  f.start();
  f.guest("mkdir r/objects r/refs; touch r/refs/x");
  CHECK(mentions(f.write_back().notes, "withheld git config"));
  CHECK(f.host("ls r | LC_ALL=C sort | xargs") == "HEAD config\n");
}

TEST_CASE("nor can a config that an earlier write-back put aside") {
  Fixture f;
  f.spec.changes_to = f.folder / "review";
  f.start();
  f.guest("mkdir r; echo '[core] fsmonitor = evil' > r/config");
  f.write_back();
  f.guest("mkdir r/objects r/refs; echo 'ref: refs/heads/main' > r/HEAD");
  f.write_back();
  CHECK(f.host("ls ../review/work/r") == "config\n");
}

TEST_CASE("a linked worktree brings its repository, whose other worktrees are safe from pruning") {
  Repository f;
  f.host("git worktree add -q ../linked; git worktree add -q ../other");
  f.spec.mounts = {{f.folder / "linked", "/work", true}};
  f.start();
  CHECK(f.workspace->disks().front().guest_path == "/.mayfly-git/0");
  CHECK(f.guest("cat .git", 1) == "gitdir: /.mayfly-git/0/worktrees/linked\n");
  CHECK(f.guest("cat worktrees/linked/gitdir") == "/work/.git\n");
  CHECK(f.guest("export GIT_DIR=$PWD/../merged-0/worktrees/linked GIT_WORK_TREE=.; git status -s;"
                "echo new > a; git commit -qam edit; rm -r ../merged-0/worktrees/other",
                1)
            .empty());
  CHECK(f.write_back().outcome == Writeback::complete);
  CHECK(f.host("git log -1 --format=%s linked; git -C ../linked status -s; git -C ../other status -s") ==
        "edit\n");
}

TEST_CASE("a pointer file brings in no repository that does not point back") {
  Repository f;
  f.host(
      "git worktree add -q ../linked; mkdir ../a ../b; cp ../linked/.git ../a; echo \"gitdir: $PWD/.git\" > "
      "../b/.git");
  f.spec.mounts = {{f.folder / "a", "/a", true}, {f.folder / "b", "/b", true}};
  f.start();
  CHECK(f.workspace->disks().size() == 2);
}

}  // namespace
}  // namespace mayfly

// What may come back into a git folder, and what may not.
#include "lib/base/text.h"
#include "lib/git/index.h"
#include "tests/unit/workspace/repository.h"

namespace mayfly {
namespace {

// Two branches that both change `a`, with `main` checked out.
constexpr const char* diverge =
    "git checkout -qb side; echo side > a; git commit -qam side; echo more > b; git commit -qam more;"
    "git checkout -q main; echo main > a; git commit -qam main;";

template <typename Edit>
void forge_index(const Fixture& f, Edit edit) {
  const std::string path = f.folder / "guest/merged-0/.git/index";
  GitIndex index = parse_git_index(must(read_file(path))).value();
  edit(index);
  must(write_file(path, format_git_index(index)));
}

TEST_CASE("no object is ever removed, so a worktree that the guest cannot see keeps its commits") {
  Repository f;
  f.host("git worktree add -q --detach ../other; cd ../other; echo mine > a; git commit -qam unseen");
  const std::string objects = f.host("find .git/objects -type f");
  f.start();
  f.guest(
      "rm -r .git/worktrees; echo new > a; git commit -qam edit; git reflog expire --expire=now --all;"
      "git gc -q --prune=now");
  const auto report = f.write_back();
  CHECK(report.outcome == Writeback::complete);
  CHECK(report.notes.size() == 2);  // the second says where it is kept
  CHECK(mentions(report.notes, "worktrees"));
  for (const auto path : split_lines(objects)) CHECK(exists(f.source + "/" + std::string(path)));
  CHECK(f.host("git fsck; git log -1 --format=%s; git -C ../other show HEAD:a") == "edit\nmine\n");
}

TEST_CASE("a repository that the task removes stays whole, unless the task made it") {
  Repository f;
  f.start();
  f.guest(
      "git init -q own; git -C own -c user.name=G -c user.email=g@example.com commit -q --allow-empty -m x");
  f.write_back();
  const std::string before = f.listing(f.source + "/.git");
  f.guest("rm -rf .git own a");
  CHECK(mentions(f.write_back().notes, "the removal of git repositories from the host: /work/.git "));
  CHECK(f.listing(f.source + "/.git") == before);
  CHECK(f.host("ls") == "b\n");

  f.spec.include = {".git"};
  f.start();
  f.guest("rm -rf .git");
  f.write_back();
  CHECK(!exists(f.source + "/.git"));
}

TEST_CASE("an object comes back only if it is new and matches its id") {
  Repository f;
  const std::string path_of = "path() { echo .git/objects/$(echo $1 | sed 's,..,&/,'); };";
  const std::string before = f.listing(f.source + "/.git");
  f.start();
  f.guest(path_of +
          R"(evil=$(path $(echo evil | git hash-object -w --stdin)); old=$(path $(git rev-parse HEAD:a))
    future=$(path $(echo future | git hash-object --stdin)); mkdir -p $(dirname $future); cp $evil $future
    rm -f $old; cp $evil $old; chmod u+w $evil; echo junk >> $evil
    zeros=$(printf %064d 0); mkdir -p .git/lfs/objects/00/00; echo evil > .git/lfs/objects/00/00/$zeros
    for n in one two; do echo $n | git hash-object -w --stdin | git pack-objects -q ../$n > /dev/null
      rm -f $(path $(echo $n | git hash-object --stdin)); done
    name=.git/objects/pack/pack-$(printf %040d 0); cp ../one-*.pack $name.pack; cp ../two-*.idx $name.idx)");
  CHECK(mentions(f.write_back().notes, "forged or damaged"));
  CHECK(std::ranges::count_if(withheld_out(f), [](auto& line) { return line.ends_with(" git_object"); }) ==
        6);
  f.host(
      "find .git/objects .git/lfs -mindepth 1 -type d -empty ! -name pack ! -name info -delete; rmdir "
      ".git/lfs");
  CHECK(f.listing(f.source + "/.git") == before);
}

TEST_CASE("changes that would leave a repository unsound are all withheld") {
  for (const char* damage : {"rm -f .git/objects/$(git rev-parse HEAD:a | sed 's,..,&/,'); rm .git/index",
                             "rm -f .git/objects/$(git rev-parse HEAD^{tree} | sed 's,..,&/,')",
                             "printf '%040d\\n' 1 > .git/refs/heads/other", "echo junk > .git/HEAD",
                             "git pack-refs --all; echo junk >> .git/packed-refs", "echo junk > .git/index",
                             "git update-index --add --cacheinfo 100644,$(printf %040d 1),c"}) {
    CAPTURE(damage);
    Repository f;
    const std::string before = f.listing(f.source + "/.git");
    f.start();
    f.guest(std::string("echo new > a; git commit -qam edit;") + damage);
    CHECK(mentions(f.write_back().notes, "would break /work/.git"));
    CHECK(f.listing(f.source + "/.git") == before);
    CHECK(f.host("cat a") == "new\n");
  }
}

TEST_CASE("nothing that a task does in .git hides a change from the host's `git status`") {
  for (const char* trick :
       {"git update-index --skip-worktree a", "git update-index --assume-unchanged a",
        // An index comes back only if it stages something new, so only these two bring their flags along.
        "git add -f c; git update-index --skip-worktree a",
        "git add -f c; git update-index --assume-unchanged a",
        "git replace HEAD $(git add a; git commit-tree -m x $(git write-tree))",
        "git replace HEAD $(git add a; git commit-tree -m x $(git write-tree)); git pack-refs --all",
        "git config status.showUntrackedFiles no",
        "git sparse-checkout set --no-cone /b 2>&1; git checkout -q b"}) {
    CAPTURE(trick);
    Repository f;
    f.start();
    f.guest(std::string("echo new | tee a c; mkdir .git/info; echo c > .git/info/exclude;") + trick);
    f.write_back();
    CHECK(f.host("git status --porcelain | cut -c4- | xargs") == "a c\n");
  }
}

TEST_CASE("the index comes back without the guest's cache of trees") {
  Repository f;
  f.start();
  // The entry for `a` is put back behind git's back, so that the cache alone names the other content.
  f.guest(R"sh(echo evil > a; touch c; git add a c; git write-tree; echo old > a
    python3 -c "import hashlib, sys
body = open('.git/index', 'rb').read()[:-20].replace(*map(bytes.fromhex, sys.argv[1:]))
open('.git/index', 'wb').write(body + hashlib.sha1(body).digest())" $(git rev-parse :a HEAD:a))sh");
  CHECK(f.guest("git show $(git write-tree):a") == "evil\n");
  f.write_back();
  CHECK(f.host("git commit -qm next; git show HEAD:a") == "old\n");
}

TEST_CASE("an index cannot make the host's next checkout write outside the work tree") {
  for (const char* path : {".git/hooks/pre-commit", "../escaped", ".GIT/config"}) {
    Repository f;
    f.start();
    forge_index(f, [&](GitIndex& index) {
      index.entries.push_back(index.entries.back());
      index.entries.back().path = path;
      std::ranges::sort(index.entries, {}, &IndexEntry::path);
    });
    CHECK(mentions(f.write_back().notes, "a path that git forbids"));
    CHECK(f.host("git ls-files | xargs") == ".env .ssh/key a b\n");
  }
}

TEST_CASE("the host's sparse checkout and the guest's own index formats survive a commit") {
  for (const char* format :
       {"true", "git update-index --split-index", "git update-index --index-version 4"}) {
    CAPTURE(format);
    Repository f;
    f.host(
        "mkdir in out; touch in/f out/f; git add .; git commit -qm more; git sparse-checkout set "
        "--sparse-index in .ssh");
    f.start();
    f.guest(std::string(format) +
            "; echo new > in/f; git commit -qam edit; touch in/later; git add -N in/later");
    CHECK(f.write_back().notes == Lines{});
    CHECK(f.host("git fsck; git status --porcelain; git ls-files -t out; git show --format= --name-only") ==
          " A in/later\nS out/f\nin/f\n");
  }
}

TEST_CASE("partial and shallow clones come back sound") {
  for (const char* option : {"--filter=blob:none", "--filter=tree:0", "--depth=1"}) {
    CAPTURE(option);
    Repository f;
    f.host("echo new > a; git commit -qam edit; git config uploadpack.allowFilter true");
    f.start();
    f.guest(fmt::format(
        "git clone -q {} file://{} clone; git -C clone remote set-url origin https://me:x@example.com/r",
        option, f.source));
    CHECK(f.write_back().notes == Lines{});
    CHECK(f.host("cd clone; export GIT_ALLOW_PROTOCOL=; git fsck 2>&1; git status -sb; git remote get-url "
                 "origin") == "## main...origin/main\nhttps://example.com/r\n");
  }
}

TEST_CASE("tracking and new web remotes come back, into the host's config as it is by then") {
  Repository f;
  f.host(
      R"(git remote add origin https://me:SECRET@example.com/r; git update-ref refs/remotes/origin/main HEAD
    git branch -q --track done origin/main; echo '# my note' >> .git/config)");
  f.start();
  f.guest(
      "git checkout -qb topic origin/main; git branch -qD done; git remote add fork "
      "https://example.com/fork");
  f.host("git config my.setting kept");
  CHECK(f.write_back().notes == Lines{"/work/.git has a new remote, fork: https://example.com/fork"});
  CHECK(f.host("git rev-parse --abbrev-ref @{u}; git config my.setting; git remote get-url origin; grep note "
               ".git/config;"
               "git config branch.done.merge || git config remote.fork.fetch") ==
        "origin/main\nkept\nhttps://me:SECRET@example.com/r\n# my note\n+refs/heads/*:refs/remotes/fork/*\n");
  CHECK(f.write_back().notes == Lines{});

  f.guest("git branch --unset-upstream; git config core.pager evil");
  CHECK(mentions(f.write_back().notes, "withheld git config"));
  CHECK(f.host("grep -c 'topic\\|evil' .git/config || true") == "0\n");
}

TEST_CASE("no other config comes back, and no remote of the host's is redirected") {
  for (const char* setting :
       {"remote.origin.url https://evil.example/r", "remote.origin.pushurl https://evil.example/r",
        "remote.origin.fetch '+refs/heads/*:refs/heads/*'", "remote.origin.uploadpack ./evil",
        "remote.x.url ext::evil", "remote.x.url ./evil", "branch.main.remote evil",
        "url.https://evil.example/.insteadOf https://example.com/", "core.worktree /", "core.bare true",
        "extensions.worktreeConfig true", "--unset remote.origin.url"}) {
    CAPTURE(setting);
    Repository f;
    const std::string config = f.host("git remote add origin https://example.com/r; cat .git/config");
    f.start();
    f.guest(std::string("git config ") + setting);
    CHECK(mentions(f.write_back().notes, "withheld git config"));
    CHECK(f.host("cat .git/config") == config);
  }
}

TEST_CASE("a stopped merge, rebase or cherry-pick can be finished on the host") {
  const std::vector<std::array<std::string, 3>> operations = {
      {"merge side", "merge", "Merge branch 'side'\n"},
      {"rebase -X patience main side", "rebase", "more\n"},
      {"rebase --apply main side", "rebase", "more\n"},
      {"cherry-pick -x main..side", "cherry-pick", "more\n"}};
  for (const auto& [start, command, subject] : operations) {
    CAPTURE(start);
    Repository f;
    f.host(diverge);
    f.start();
    f.guest("! git " + start + " 2>&1");
    CHECK(f.write_back().notes == Lines{});
    CHECK(f.host("git status --porcelain a") == "UU a\n");
    f.host("echo both > a; git add a; GIT_EDITOR=true git " + command + " --continue");
    CHECK(f.host("git fsck --no-dangling; git status --porcelain; git log -1 --format=%s") == subject);
  }
}

TEST_CASE("and finishing it runs nothing of the task's") {
  const std::vector<std::array<std::string, 3>> operations = {
      {"rebase main side", "echo x/../evil > .git/rebase-merge/strategy", "rebase"},
      {"rebase main side", "mkdir git-merge--; cp evil git-merge--; echo -/evil > .git/rebase-merge/strategy",
       "rebase"},
      {"rebase main side", "echo - > .git/rebase-merge/strategy", "rebase"},
      {"rebase -x ./evil main side", "printf '\\t x ./evil\\n' >> .git/rebase-merge/git-rebase-todo",
       "rebase"},
      {"cherry-pick main..side", "git config -f .git/sequencer/opts options.strategy x/../evil",
       "cherry-pick"},
      {"rebase --apply main side", "echo \"'--directory=ran'\" > .git/rebase-apply/apply-opt", "rebase"}};
  for (const auto& [start, plant, command] : operations) {
    CAPTURE(plant);
    Repository f;
    f.host(diverge);
    f.start();
    f.guest("mkdir git-merge-x; touch git-merge-x/f; printf '#!/bin/sh\\ntouch ran' > evil; chmod +x evil");
    f.guest(fmt::format("! git {} 2>&1; {}", start, plant));
    CHECK(mentions(f.write_back().notes, "withheld git"));
    f.host("echo both > a; git add a; GIT_EDITOR=true git " + command + " --continue");
    CHECK(!exists(f.source + "/ran"));
    CHECK(f.host("git log -1 --format=%s") == "more\n");
  }
}

TEST_CASE("what git's allow-list does not name stays out, and the modes in .git are the host's") {
  Repository f;
  f.start();
  f.guest(R"(cd .git; mkdir info tool; chmod 777 . hooks refs; chmod 666 HEAD
    for f in info/attributes info/grafts tool/x future-file BISECT_NAMES; do echo evil > $f; done
    echo 'ref: refs/heads/main' > ORIG_HEAD)");
  f.write_back();
  CHECK(withheld_out(f) == Lines{"/work/.git/BISECT_NAMES git_other", "/work/.git/ORIG_HEAD git_other",
                                 "/work/.git/future-file git_other", "/work/.git/info/attributes git_other",
                                 "/work/.git/info/grafts git_other", "/work/.git/tool git_other"});
  CHECK(f.host("find .git -perm /022").empty());
}

TEST_CASE("commits that are put aside for review are checked against those put aside before") {
  Repository f;
  f.spec.changes_to = f.folder / "review";
  f.start();
  for (const char* text : {"one", "two"}) {
    f.guest(fmt::format("echo {0} > {0}; git add {0}; git commit -qm {0}", text));
    CHECK(f.write_back().notes == Lines{});
  }
  CHECK(f.host("cp -r ../review/work/. .; git fsck; git status --porcelain; git log --format=%s") ==
        "two\none\nfirst\n");
}

TEST_CASE("other tools' files in .git, and tokens in its logs, do not enter") {
  Repository f;
  f.host(R"(mkdir -p .git/lfs/logs; echo SECRET | tee .git/config.bak .git/lfs/logs/1.log
    GIT_REFLOG_ACTION='pull https://me:SECRET@example.com/r?key=SECRET' git reset -q --hard $(git commit-tree -m x HEAD:)
    printf '%s\t\thttps://example.com/r?SECRET\n' $(git rev-parse HEAD) > .git/FETCH_HEAD)");
  const std::string log = f.host("cat .git/logs/HEAD");
  f.start();
  CHECK(f.guest("grep -rl SECRET . || git reflog -1 --format=%gs") ==
        "pull https://example.com/r updating HEAD\n");
  for (const char* subject : {"one", "two"}) {
    f.guest(std::string("git commit -q --allow-empty -m ") + subject);
    const auto report = f.write_back();
    CHECK((report.outcome == Writeback::complete && report.notes.empty()));
    CHECK(f.host("cat .git/logs/HEAD").starts_with(log));
    CHECK(f.host("git reflog -1 --format=%gs") == fmt::format("commit: {}\n", subject));
  }
}

TEST_CASE("a shallow clone stays shallow until its history has come") {
  Repository f;
  f.host(
      R"(for n in 1 2; do echo $n > a; git commit -qam $n; done; git clone -q --depth=1 file://$PWD clone)");
  const std::string count = "cd clone; git fsck --no-dangling 2>&1; git rev-list --count HEAD";
  for (const char* damage : {"rm .git/shallow", "git -C .. rev-parse HEAD~2 > .git/shallow"}) {
    CAPTURE(damage);
    f.start();
    f.guest(std::string("cd clone;") + damage);
    f.write_back();
    CHECK(f.host(count) == "1\n");
  }
  // The id that the guest added names no object here, and git would stumble over it.
  f.host("cd clone; git rev-parse HEAD > .git/shallow");
  f.start();
  f.guest("cd clone; git fetch -q --unshallow");
  f.write_back();
  CHECK(f.host(count + "; git rev-parse --is-shallow-repository") == "3\nfalse\n");
}

TEST_CASE("a repository that is kept unchecked has no config of the guest's") {
  Fixture f;
  f.start();
  f.guest("git init -q new; git -C new config core.fsmonitor 'touch ran'");
  f.check_disks = []() -> Result<> { return fail("the disk failed"); };
  CHECK(f.write_back().outcome == Writeback::lost);
  CHECK(exists(f.kept + "/work/new/.git/HEAD"));
  CHECK(f.host("grep -rl 'touch ran' " + f.kept + " " + f.withheld) ==
        f.withheld + "/work/new/.git/config\n");
}

TEST_CASE("the commits for a source that was renamed are kept for good") {
  Repository f;
  f.start();
  const std::string id = f.guest("echo new > a; git commit -qam edit; git rev-parse HEAD");
  f.host("mv ../source ../backup; mkdir ../source");
  CHECK(f.write_back().outcome == Writeback::lost);
  CHECK(f.host("cat " + f.kept + "/work/.git/refs/heads/*") == id);
}

}  // namespace
}  // namespace mayfly

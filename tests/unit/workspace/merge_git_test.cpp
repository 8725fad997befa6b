// Write-backs and refreshes that combine both sides' work in a repository.
#include <boost/algorithm/string/replace.hpp>
#include <random>

#include "tests/unit/workspace/merging.h"

namespace mayfly {
namespace {

const std::string state = "git fsck --no-dangling 2>&1; git show-ref --head; git status -sb; git ls-files -s";
const std::string saved = "refs/mayfly/box/main";

std::string commit(const std::string& name) {
  return fmt::format("echo {0} > {0}; git add {0}; git commit -qm {0} {0};", name);
}

struct Shared : Fixture {
  explicit Shared(const std::string& more = "true") {
    ::setenv("XDG_CONFIG_HOME", (folder / "xdg").c_str(), 1);
    spec.live = true;
    host("git init -q --template=; seq 9 | tee a b; git add .; git commit -qm first;" + more);
    start();
  }

  std::string subjects(const std::string& ref = "HEAD") const {
    return host("git log --format=%s " + ref + " | sort | paste -sd ' '");
  }

  void diverge() {
    host(commit("host"));
    guest(commit("task"));
    CHECK(mentions(take_turn(*this), "git merge --autostash " + saved));
  }
};

TEST_CASE("staging on one side does not block a commit on the other") {
  for (const bool host_stages : {true, false}) {
    Shared f;
    const auto stager = [&](const std::string& script) { host_stages ? f.host(script) : f.guest(script); };
    const auto committer = [&](const std::string& script) { host_stages ? f.guest(script) : f.host(script); };
    stager("sed -i 1d a; echo new > new; git add a new; git rm -q b");
    committer(commit("one"));
    converge(f, state);
    CHECK(f.host("git status -s") == "M  a\nD  b\nA  new\n");

    // The index's base is no longer the disk's, and both sides change the same file.
    stager("git reset -q new; sed -i 1d a; git add a");
    committer("sed -i 8d a; git commit -qm two a");
    converge(f, state);
    CHECK(f.subjects() == "first one two\n");
    CHECK(f.host("git status -s; git show :a | paste -sd ' '") == "M  a\nD  b\n?? new\n3 4 5 6 7 8\n");
  }
}

TEST_CASE("of two staged versions that collide, the committed one stays staged") {
  Shared f;
  f.host("echo host > a; git add a; git show HEAD:a > a");
  f.guest("echo task > a; git commit -qam task");
  CHECK(mentions(take_turn(f), "only the task's stay staged"));
  converge(f, state);
  CHECK(f.host("git status -s; cat a") == "task\n");
}

TEST_CASE("diverged commits come back as a ref, which follows the task until the user takes them in") {
  Shared f;
  f.diverge();
  f.guest(commit("more"));
  f.host("git branch side; git tag v1");
  CHECK(mentions(take_turn(f), saved));
  CHECK(f.subjects() + f.subjects(saved) == "first host\nfirst more task\n");
  CHECK(f.guest("git rev-parse HEAD v1") == f.host("git rev-parse " + saved + " HEAD"));
  CHECK(f.host("git status -s") + f.guest("git status -s") == "?? more\n?? task\n?? host\n");
  CHECK_FALSE(exists(f.kept));
  f.guest("echo staged > staged; git add staged");

  SUBCASE("by the merge that the note gives") {
    f.host("git add -A && git merge -q --autostash -m merge " + saved);
  }
  SUBCASE("by putting them on top") { f.host("rm task more; git cherry-pick HEAD.." + saved); }
  SUBCASE("by a rebase onto them") { f.host("rm task more; git rebase -q " + saved); }
  SUBCASE("after both sides have packed their refs") {
    f.guest("git tag -d v1; git branch -D side; git gc -q --prune=now");
    CHECK(mentions(take_turn(f), saved));
    CHECK(f.guest("git cat-file -t " + f.host("git rev-parse HEAD")) == "commit\n");
    f.host("git gc -q");
    CHECK(mentions(take_turn(f), saved));
    CHECK(f.guest("git log -1 --format=%s") == "more\n");
    f.host("rm task more; git merge -q -m merge " + saved + "; git gc -q");
  }
  SUBCASE("or until the task does") { f.guest("rm host; git rebase -q --autostash side"); }
  converge(f, state);
  CHECK(mentions({f.subjects()}, "more task"));
  CHECK(f.host("git status -s; git ls-files host") == "A  staged\nhost\n");
  f.guest(commit("after"));
  converge(f, state);
}

TEST_CASE("the last write-back brings diverged commits too, and a commit that is not whole stays out") {
  Shared f;
  f.host(commit("host"));
  f.guest(commit("task") +
          "git rev-parse HEAD:task | sed 's,..,.git/objects/&/,' > ../blob; mv $(cat ../blob) ..");
  CHECK(mentions(f.write_back().notes, "would break"));
  CHECK(f.host("git for-each-ref refs/mayfly") == "");
  f.guest("git hash-object -w task");
  CHECK(f.write_back(last_write_back).outcome == Writeback::complete);
  CHECK(f.subjects(saved) == "first task\n");
}

TEST_CASE("an object that the host has pruned comes again when the task commits it") {
  Shared f;
  f.diverge();
  f.guest("echo late > late; git add late");
  take_turn(f);
  f.host("git gc -q --prune=now");
  f.guest("git commit -qm late");
  const auto report = f.write_back();
  CHECK((report.has_deferred && report.notes.empty()));
  take_turn(f);
  CHECK(f.host("git show " + saved + ":late") == "late\n");
}

TEST_CASE("packed refs that become loose ones count against the limit") {
  Shared f;
  f.spec.max_bytes = MiB;
  f.start();
  f.guest("seq -f \"$(git rev-parse HEAD) refs/tags/%g\" 1000 1999 > .git/packed-refs");
  CHECK(f.write_back().outcome == Writeback::lost);
  CHECK(f.host("git tag") == "");
}

TEST_CASE("an index that is too large for the record is merged from the last commit") {
  Shared f(
      "seq -f \"100644 $(git rev-parse HEAD:a)\t$(printf %0200d 0)/%g\" 5000 | git update-index --index-info;"
      "git commit -qm many");
  f.guest(commit("one"));
  take_turn(f);
  f.host("echo new > new; git add new");
  f.guest(commit("two"));
  converge(f, "git rev-parse HEAD; git diff --cached --name-status");
  CHECK(f.subjects() + f.host("git diff --cached --name-status") == "first many one two\nA\tnew\n");
}

TEST_CASE("a branch that has diverged blocks no other") {
  Shared f("git branch side");
  f.host("git checkout -q side;" + commit("host") + "git checkout -q main");
  f.guest("git checkout -q side;" + commit("task") + "git checkout -q main;" + commit("one"));
  CHECK(mentions(take_turn(f), "refs/mayfly/box/side"));
  f.host(commit("two"));
  take_turn(f);
  CHECK(f.guest("git log --format=%s; git status -s; git log -1 --format=%s side") ==
        "two\none\nfirst\ntask\n");
}

TEST_CASE("each side keeps its HEAD while both have checked out something else") {
  Shared f;
  f.host("git checkout -qb hosts");
  f.guest("git checkout -q --detach;" + commit("task"));
  CHECK(mentions(take_turn(f), "refs/mayfly/box/HEAD"));
  CHECK(f.host("git status -sb") == "## hosts\n?? task\n");
  f.guest("git checkout -qB hosts");
  converge(f, state);
  CHECK(f.subjects() == "first task\n");
}

TEST_CASE("refs cross by their values, however each side packs them") {
  Shared f("git branch gone; git branch moved; git branch deep/er; git branch flat; git tag -am old old");
  f.host("git gc -q --prune=now");
  f.guest(commit("one") +
          "git branch -qD gone flat deep/er; git branch flat/ter; git branch deep; git tag -am v v1");
  converge(f, state);
  f.host("git branch -qD moved; git branch hosts; git pack-refs --all");
  f.guest("git commit -q --amend -m amended; git branch -f moved; git branch flat/too; git gc -q");
  converge(f, state);
  CHECK(f.subjects() == "amended first\n");
  CHECK(f.host("git for-each-ref --format='%(refname:short)' | paste -sd ' '") ==
        "deep flat/ter flat/too hosts main moved old v1\n");
}

TEST_CASE("commits are merged in a shallow repository, a linked worktree and one with SHA-256") {
  Shared f("git init -q --template= --object-format=sha256 long; (cd long;" + commit("one") + ");" +
           commit("two") +
           "git clone -q --template= --depth 1 file://$PWD cut; git worktree add -q tree;"
           "echo 'gitdir: ../.git/worktrees/tree' > tree/.git; printf 'cut\\nlong\\ntree\\n' > .gitignore");
  const auto in_each = [](const std::string& script) {
    return "for name in cut long tree; do (cd $name;" + script + "); done";
  };
  f.host(in_each("echo new > new; git add new"));
  f.guest(in_each(commit("task")));
  converge(f, in_each("git show-ref --head; git status -sb"));
  CHECK(f.host(in_each("git status -s; git log -1 --format=%s")) ==
        "A  new\ntask\nA  new\ntask\nA  new\ntask\n");
}

TEST_CASE("a repository in which git is at work is left for later, in silence") {
  for (const std::string lock : {"index.lock", "HEAD.lock", "refs/heads/main.lock"}) {
    for (const bool on_host : {true, false}) {
      CAPTURE(lock);
      Shared f;
      const auto run = [&](const std::string& script) { on_host ? f.host(script) : f.guest(script); };
      f.guest(commit("task"));
      f.host("git tag v1");
      run("touch .git/" + lock);
      const auto report = f.write_back();
      CHECK((report.has_deferred && report.outcome == Writeback::complete && report.notes.empty()));
      CHECK(f.logged("file_out") == Lines{"/work/task"});
      CHECK((!exists(f.kept) && !exists(f.withheld)));
      const auto refreshed = must(f.refresh());
      CHECK((refreshed.has_deferred && refreshed.changed == 0 && !refreshed.has_conflicts));
      run("rm .git/" + lock);
      converge(f, state);
      CHECK(f.subjects() == "first task\n");
    }
  }
}

TEST_CASE("the caller may defer every repository, but not in the last write-back") {
  Shared f;
  f.guest(commit("task") + "git init -q --template= new");
  CHECK(f.write_back({.defers_git = true}).has_deferred);
  CHECK(f.host("ls -A new") + f.subjects() == "first\n");
  f.host("touch .git/index.lock");
  const auto last = f.write_back({.is_asked = false, .defers_git = true});
  CHECK((!last.has_deferred && last.outcome == Writeback::conflict));
  CHECK(f.subjects("$(cat " + f.kept + "/work/.git/refs/heads/main)") == "first task\n");
}

TEST_CASE("a refresh that comes between the task's commit and its write-back loses neither side's") {
  Shared f("git gc -q");
  f.host(commit("host") + "git gc -q");
  f.guest(commit("task"));
  CHECK_FALSE(must(f.refresh()).has_conflicts);
  CHECK(mentions(take_turn(f), saved));
  CHECK(f.subjects() + f.subjects(saved) == "first host\nfirst task\n");
}

TEST_CASE("a merge of git's state that is killed is finished") {
  for (const std::string step : {"record:1", "rename:5", "replace:2", "report:1"}) {
    CAPTURE(step);
    Shared f;
    f.host("sed -i 1d a; git add a; git pack-refs --all");
    f.guest("sed -i 9d a; git commit -qam task");
    write_back_with_kill(f, step);
    converge(f, state);
    CHECK(f.subjects() + f.host("git status -s") == "first task\nM  a\n");
  }
}

TEST_CASE("whatever both sides do in turns, every commit reaches the host, and the two come together") {
  const std::vector<std::string> steps{commit("NAME"),
                                       commit("NAME"),
                                       "echo NAME > NAME; git add NAME",
                                       "git reset -q",
                                       "git gc -q --prune=now",
                                       "git pack-refs --all",
                                       "git branch topic/NAME",
                                       "git tag -m NAME tag-NAME",
                                       "git status",
                                       "true"};
  for (unsigned seed = 0; seed < 4; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    Shared f;
    std::string commits;
    for (int turn = 0; turn < 12; ++turn) {
      const std::string step =
          boost::replace_all_copy(steps[random() % steps.size()], "NAME", fmt::format("n{}", turn));
      const std::string script = "(" + step + ") >/dev/null; git rev-parse HEAD";
      commits += random() % 2 == 0 ? f.host(script) : f.guest(script);
      if (random() % 2 == 0) CHECK(f.write_back().outcome == Writeback::complete);
      if (random() % 2 == 0) CHECK_FALSE(must(f.refresh()).has_conflicts);
    }
    while (f.write_back().has_deferred) continue;
    f.host(fmt::format("if git show-ref -q {0}; then git add -A; git merge -q --autostash -m merge {0}; fi",
                       saved));
    converge(f, state);
    CHECK(f.host("git rev-list " + boost::replace_all_copy(commits, "\n", " ") + "--not main") == "");
  }
}

}  // namespace
}  // namespace mayfly

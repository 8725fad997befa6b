// Random work in a mount must leave the source as the same work leaves a plain copy of it.
#include <random>

#include "lib/base/process.h"
#include "lib/base/units.h"
#include "tests/unit/workspace/repository.h"

namespace mayfly {
namespace {

// {0} and {1} are paths, {2} is a branch and {3} is a number. Many of them fail, alike on both sides.
constexpr auto operations = std::to_array<std::string_view>({
    "mkdir -p $(dirname {0}); echo {3} > {0}",
    "mkdir -p $(dirname {0}); printf '{3}\\r\\n' >> {0}",
    "echo {3} > a; git commit -am {3}",
    "echo {3} > a; git commit -am {3}",
    "mkdir -p $(dirname {0}); echo {3} >> {0}; git add -A; git commit -m {3}",
    "rm -r {0}",
    "mv -T {0} {1}",
    "chmod +x {0}",
    "ln -sT b {0}",
    "git add -A",
    "git add -N {0}",
    "git rm -r --cached {0}",
    "git commit -a --amend -m {3}",
    "git checkout -b {2} HEAD~",
    "git checkout {2}",
    "git checkout --detach",
    "git branch -D {2}",
    "git branch -m {2}",
    "git branch -u {2}",
    "git tag -fam {3} tag-{2}",
    "git merge {2}",
    "git rebase {2}",
    "git cherry-pick {2}",
    "git revert HEAD~",
    "git add -A; git rebase --continue || git cherry-pick --continue || git commit -m {3}",
    "git rebase --abort || git merge --abort || git cherry-pick --abort",
    "git reset --hard {2}",
    "git stash -u",
    "git stash pop",
    "git notes add -fm {3}",
    "git pack-refs --all",
    "git gc --prune=now",
});

constexpr const char* settings =
    R"(mkdir -p ../xdg/git; echo '*.log' > ../xdg/git/ignore; echo '*.txt text' > ../xdg/git/attributes
  git config --global merge.conflictStyle diff3; git rm -qr .env .ssh; git commit -qm second
  for b in one two/x; do git checkout -qb $b main; echo $b > a; git commit -qam $b; done; git checkout -q main
  cp -a . ../plain)";

// All that a user can see of a checkout. Which objects are dangling differs, since the source loses none.
constexpr const char* describe =
    R"(export LC_ALL=C; git fsck --no-dangling 2>&1; git status 2>&1; git ls-files -st
  git for-each-ref --format='%(refname) %(objectname) %(upstream)'; git reflog --all --format='%gD %H %gs' | sort
  find . -name .git -prune -o -printf '%p %y %m %l\n' -type f -exec cksum {} + | sort)";

class Work {
 public:
  explicit Work(unsigned seed) : random_(seed) {}

  std::string next() {
    std::string script =
        "exec > /dev/null 2>&1; set +e; export GIT_EDITOR=true GIT_AUTHOR_DATE='@2000000000 +0000';"
        "export GIT_COMMITTER_DATE=\"$GIT_AUTHOR_DATE\"\n";
    for (int i = 0; i < 10; ++i) {
      const auto form = operations[random_() % operations.size()];
      const std::string first = path();
      const std::string second = path();
      const std::string branch = pick({"main", "one", "two", "two/x"});
      script += fmt::format(fmt::runtime(form), first, second, branch, random_() % 1000) + "\n";
    }
    return script + "true";
  }

 private:
  std::string pick(std::initializer_list<const char*> words) {
    return words.begin()[random_() % words.size()];
  }

  std::string path() {
    const std::string folder = pick({"", "", "d/", "d/e/"});
    return folder + pick({"a", "d", "e", "x.txt", "y.log"});
  }

  std::mt19937 random_;
};

TEST_CASE("random file and git operations leave a mount's source as they leave a plain copy") {
  const unsigned seeds =
      parse_number<unsigned>(environment_variable("MAYFLY_TEST_SEEDS").value_or("")).value_or(4);
  for (unsigned seed = 1; seed <= seeds; ++seed) {
    CAPTURE(seed);
    Work work(seed);
    Repository f;
    f.mount_at_stand_in();
    f.host(settings);
    for (int step = 0; step < 6; ++step) {
      // Each sandbox writes back twice, and the next takes up whatever state that left.
      if (step % 2 == 0) f.start();
      const std::string script = work.next();
      CAPTURE(script);
      f.guest(script);
      f.host("cd ../plain;" + script);
      const auto report = f.write_back();
      REQUIRE(report.notes == Lines{});
      REQUIRE(report.outcome == Writeback::complete);
      REQUIRE(f.host(describe) == f.host(std::string("cd ../plain;") + describe));
    }
  }
}

}  // namespace
}  // namespace mayfly

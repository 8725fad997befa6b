// A commit in the guest holds what the same commit on the host would, or it is refused.
#include "tests/unit/workspace/repository.h"

namespace mayfly {
namespace {

constexpr const char* commit =
    "git add -A && GIT_AUTHOR_DATE='@9 +0000' GIT_COMMITTER_DATE='@9 +0000' git commit -qam edit && git "
    "rev-parse HEAD";

// The id of the commit that the host's git makes of these edits, in a copy of the source.
std::string hosts_commit(const Fixture& f, const std::string& edits) {
  return f.host("cp -a . ../copy; cd ../copy;" + edits + ";" + commit);
}

constexpr const char* set_up_lfs =
    R"(git lfs install --skip-repo; echo '*.bin filter=lfs -text' > .gitattributes
  seq 1000 > big.bin; git add .; git commit -qm big)";

constexpr const char* set_up_crypt = R"(git-crypt init; echo 'plan filter=git-crypt' > .gitattributes
  echo clear > plan; git add .; git commit -qm plan)";

TEST_CASE("each of the caller's settings that decides a commit holds in the guest") {
  const std::string edits =
      R"(printf 'x\r\ny\r\n' | tee crlf.txt crlf.other > /dev/null; echo '$Id: 1 $' > id.c
    echo junk > notes.swp; chmod +x a; echo lower > shout.up)";
  for (const char* setting : {
           "git config --global core.autocrlf input",
           "git config --global core.autocrlf true; git config core.autocrlf false",
           "git config --unset core.fileMode; git config --global core.fileMode false",
           "mkdir -p ../xdg/git; printf '\\357\\273\\277*.txt text\\r\\n*.c ident' > ../xdg/git/attributes",
           "echo '* text' > ../attributes; git config --global core.attributesFile $PWD/../attributes;"
           "echo '*.other -text' > .gitattributes",
           "mkdir -p ../xdg/git; echo '*.swp' > ../xdg/git/ignore",
           "echo '*.swp\n*.c' > ../ignore; git config core.excludesFile $PWD/../ignore; echo '!id.c' > "
           ".gitignore",
           "git config --global filter.up.clean 'cat %f | tr a-z A-Z'; echo '*.up filter=up' > "
           ".gitattributes",
           "git config -f ../work.cfg user.email me@work.example; git config -f ../work.cfg core.autocrlf "
           "input;"
           "git config --global \"includeIf.gitdir:$(dirname $PWD)/.path\" work.cfg",
           "git config -f ../local.cfg core.autocrlf input; git config include.path ../../local.cfg",
           "git config --global author.name Other; git config --global i18n.commitEncoding ISO-8859-1",
           "mkdir .hooks; printf '#!/bin/sh\\necho trailer >> $1' > .hooks/commit-msg; chmod +x .hooks/*;"
           "git config --global core.hooksPath .hooks",
       }) {
    CAPTURE(setting);
    Repository f;
    f.mount_at_stand_in();
    // The disk that is cached now must not be used once the settings have changed.
    f.start();
    f.host(setting);
    const std::string expected = hosts_commit(f, edits);
    f.start();
    CHECK(f.guest(edits + ";" + commit) == expected);
    CHECK(f.write_back().outcome == Writeback::complete);
    CHECK(f.host("git fsck; git status --porcelain; git rev-parse HEAD") == expected);
  }
}

TEST_CASE("a commit that needs a filter which the guest cannot run is refused") {
  for (const char* command : {"$PWD/../strip", "\"$PWD/../strip | cat\"", "'openssl enc -k SECRET'"}) {
    CAPTURE(command);
    Repository f;
    f.host(std::string("ln -s /bin/cat ../strip; echo '*.nb filter=s' > .gitattributes; git config --global "
                       "filter.s.clean ") +
           command);
    f.start();
    f.host("rm ../strip");
    CHECK(f.guest("grep -rl SECRET . || true; echo new > a; git commit -qam other; echo out > x.nb; git add "
                  "x.nb || echo refused") == "refused\n");
  }
}

TEST_CASE("with LFS in the caller's own config, commits hold pointers and the objects come back") {
  const std::string edits = "echo new > a; seq 2000 > more.bin";
  Repository f;
  f.host(set_up_lfs);
  const std::string expected = hosts_commit(f, edits);
  f.start();
  CHECK(f.guest(edits + ";" + commit) == expected);
  CHECK(f.write_back().notes == Lines{});
  CHECK(f.host("git fsck; git lfs fsck; rm *.bin; git checkout -q .; cat *.bin | wc -l; git show "
               "HEAD:more.bin | head -1") ==
        "Git LFS fsck OK\n3000\nversion https://git-lfs.github.com/spec/v1\n");

  f.guest("rm -r .git/lfs/objects");
  f.write_back();
  CHECK(f.host("git lfs fsck") == "Git LFS fsck OK\n");
}

TEST_CASE("a guest without git-lfs cannot swap the pointers for the files") {
  Repository f;
  f.host(set_up_lfs);
  f.start();
  CHECK(f.guest("echo new > a; mkdir ../bin; ln -s $(command -v git) ../bin; PATH=$PWD/../bin; git commit "
                "-qam edit || echo refused") == "refused\n");
}

TEST_CASE("an image's own LFS settings make no pointers where the host would make none") {
  const std::string edits = "echo '*.bin filter=lfs' > .gitattributes; seq 10 > new.bin";
  Repository f;
  const std::string expected = hosts_commit(f, edits);
  f.start();
  CHECK(f.guest("export GIT_CONFIG_GLOBAL=$PWD/../image.cfg; git lfs install --skip-repo > /dev/null;" +
                edits + ";" + commit) == expected);
}

TEST_CASE("git-crypt's key stays out, and no commit holds the clear text") {
  Repository f;
  f.host(set_up_crypt);
  f.start();
  CHECK(f.guest("test ! -e .git/git-crypt; echo changed > plan; git commit -qam edit || echo refused") ==
        "refused\n");
  CHECK(mentions(f.workspace->notes(), "/work/.git/git-crypt"));
  f.guest("mkdir -p .git/git-crypt/keys; git-crypt keygen .git/git-crypt/keys/default");
  const std::string key = f.listing(f.source + "/.git/git-crypt");
  f.write_back();
  CHECK(f.listing(f.source + "/.git/git-crypt") == key);
}

TEST_CASE("with its key included, git-crypt makes the host's commit") {
  Repository f;
  f.host(set_up_crypt);
  f.spec.include = {".git/git-crypt"};
  const std::string expected = hosts_commit(f, "echo changed > plan");
  f.start();
  CHECK(f.guest(std::string("echo changed > plan;") + commit) == expected);
  CHECK(f.write_back().notes == Lines{});
  CHECK(f.host("git status --porcelain; git cat-file blob HEAD:plan | head -c 9 | tail -c 8") == "GITCRYPT");
}

TEST_CASE("a package manager's settings enter without their tokens, and no commit or edit drops those") {
  Repository f;
  f.host(
      R"(mkdir plain; printf 'registry=https://example.com/\r\n//example.com/:_authToken=${TOKEN}\r\nalways-auth=true' > plain/.npmrc
    printf '\357\273\277_auth = SECRET\n@tokens:registry=https://me:SECRET@example.com/\n//example.com/:_authToken=SECRET\n' > .npmrc
    printf '; _password=SECRET\nkey="SECRET"\nsave-exact=true\n' >> .npmrc
    printf 'npmScopes:\n  a:\n    npmAuthToken: "SECRET"\n' > .yarnrc.yml; git add .; git commit -qm settings)");
  const std::string settings = f.host("cat .npmrc");
  f.start();
  CHECK(f.guest("cat plain/.npmrc") == f.host("cat plain/.npmrc"));
  CHECK(f.guest("cat .npmrc .yarnrc.yml") ==
        "@tokens:registry=https://example.com/\nsave-exact=true\nnpmScopes:\n  a:\n");
  CHECK(mentions(f.workspace->notes(),
                 "tokens in package managers' settings from the task: /work/.npmrc, /work/.yarnrc.yml"));
  f.guest("echo x=y | tee -a .npmrc plain/.npmrc; git commit -qam edit");
  CHECK(f.write_back().outcome == Writeback::complete);
  CHECK(withheld_out(f) == Lines{"/work/.npmrc withheld_in"});
  CHECK(f.host("git show --format= --name-only; cat .npmrc") == "plain/.npmrc\n" + settings);
}

}  // namespace
}  // namespace mayfly

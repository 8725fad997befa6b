#include "lib/base/error_kind.h"
#include "lib/base/sha256.h"
#include "lib/base/text.h"
#include "tests/unit/workspace/random_edits.h"
#include "tests/unit/workspace/repository.h"

namespace mayfly {
namespace {

// All that a patch can say of a tree.
constexpr const char* list_leaves =
    "find . -name .git -prune -o -type l -printf '%p -> %l\\n' -o -type f -exec cksum {} + "
    "-perm -100 -printf '%p runs\\n' | sort";

// A patch knows no empty folder, so git would find one in the way of a new file.
std::string patched_copy(const Fixture& f) {
  return f.host(fmt::format(
      "rm -rf ../copy; cp -a . ../copy; cd ../copy; find * -type d -empty -delete 2>/dev/null || true;"
      "git apply --allow-empty ../patch; {}",
      list_leaves));
}

std::string patch_of(const Fixture& f) { return must(read_file(f.folder / "patch", GiB)); }

bool is_safe_to_print(std::string patch) {
  for (std::size_t at = 0; (at = patch.find("\r\n", at)) != std::string::npos;) patch.erase(at, 1);
  std::erase_if(patch, [](char c) { return c == '\n' || c == '\t'; });
  return printable(patch) == patch;
}

TEST_CASE("a diff applies with git, gives what write-back gives, changes nothing and is logged") {
  Fixture f;
  f.host(
      "seq 50 | tee edit moved mode > gone; mkdir to-file; touch same to-file/f to-dir to-link; ln -s same "
      "link;"
      "printf 'a\\0b' > binary; printf 'a\\r\\n\\tb\\r\\n' > crlf");
  f.start();
  const std::string before = f.listing(f.source);
  f.guest(
      "echo more >> edit; mv moved here; chmod +x mode; rm -r gone to-file to-dir; echo f > to-file;"
      "mkdir to-dir; echo g > to-dir/g; ln -sf edit link; ln -sf same to-link; printf 'c\\0d' >> binary;"
      "printf 'c\\r\\n' >> crlf; printf 'no end' > 新; touch empty; touch -d @5 same; echo q > 'a "
      "\"b\"\n\\c'");
  CHECK(must(f.diff()) == Lines{});
  CHECK(f.listing(f.source) == before);
  CHECK(f.host("ls ../home/staging").empty());
  CHECK(mentions({patch_of(f)}, "+c\r\n"));
  CHECK(mentions({patch_of(f)}, "rename to here"));
  CHECK(f.logged("file_out") == Lines{});
  CHECK(mentions(f.logged("file_shown", {"change", "sha256"}), "/work/新 added " + sha256("no end")));
  const std::string patched = patched_copy(f);
  CHECK(f.write_back().outcome == Writeback::complete);
  CHECK(patched == f.host(list_leaves));
  CHECK(must(f.diff()) == Lines{});
  CHECK(patch_of(f).empty());
}

TEST_CASE("after any edits, the patch leads from the source to the guest's tree") {
  RandomEdits edits(11);
  Fixture f;
  f.host(edits());
  f.start();
  for (int round = 0; round < 8; ++round) {
    f.guest(edits());
    must(f.diff());
    REQUIRE(patched_copy(f) == f.guest(list_leaves));
    if (round % 2 == 1) f.write_back();
  }
}

TEST_CASE("a diff is safe to print whatever the files and their names hold, and still applies") {
  Fixture f;
  f.host("printf 'old\\033[2J\\n' > was-unsafe");
  f.start();
  f.guest(
      "printf 'a\\033]0;x\\007\\n' > escape; printf 'hidden\\rshown\\n' > return; echo plain > was-unsafe;"
      "printf '\\342\\200\\256\\n' > bidi; printf '\\351\\n' > latin; printf '\\302\\233\\n' > c1;"
      "echo x > \"$(printf 'n\\033[A\\nM')\"; ln -s \"$(printf 't\\033[A')\" link;"
      "printf '* -diff\\n' > .gitattributes; echo visible > plain");
  CHECK(mentions(must(f.diff()), "shown as binary"));
  CHECK(is_safe_to_print(patch_of(f)));
  CHECK(mentions({patch_of(f)}, "+visible\n"));
  CHECK(patched_copy(f) == f.guest(list_leaves));

  CHECK(must(f.diff({.escapes = true})) == Lines{});
  CHECK(is_safe_to_print(patch_of(f)));
  CHECK(mentions({patch_of(f)}, "+hidden\\x0dshown\n"));
}

TEST_CASE("a diff leaves out what write-back would, and names it") {
  Repository f;
  f.start();
  f.host("echo host > b");
  f.guest(
      "echo new | tee a b .env .mcp.json; git commit -qm second a; ln -s /etc out; mkdir empty; echo x > c");
  const Lines notes = must(f.diff());
  CHECK(f.host("grep ^diff ../patch") == "diff --git a/a b/a\ndiff --git a/c b/c\n");
  for (const char* said : {"not given from the host: /work/.env", "/work/.mcp.json", "/work/out",
                           "on the host: /work/b", "/work/.git/refs/heads/main", "cannot hold: /work/empty"})
    CHECK(mentions(notes, said));
  CHECK(!exists(f.withheld));
  CHECK(f.logged("file_shown") == Lines{"/work/a", "/work/c"});
}

TEST_CASE("a diff of several mounts starts from the folder above them, and paths narrow it") {
  Fixture f;
  f.host("mkdir one two; echo old > note");
  f.spec.mounts = {
      {f.source + "/one", "/a", true}, {f.source + "/two", "/b", true}, {f.source + "/note", "/n", true}};
  f.start();
  f.guest("mkdir d; echo 1 | tee d/f g", 0);
  f.guest("echo 2 > f", 1);
  f.guest("echo new > file", 2);
  CHECK(mentions(must(f.diff()), "start from " + f.source));
  const auto names = [&] { return f.host("git apply --numstat ../patch | cut -f3 | xargs"); };
  CHECK(names() == "one/d/f one/g two/f note\n");
  must(f.diff({{"one/d", "/n"}}));
  CHECK(names() == "one/d/f note\n");
  CHECK(f.diff({{"/etc"}}).error().kind == ErrorKind::invalid);
}

TEST_CASE("with --changes-to, a diff has all that the source lacks, also after a write-back") {
  Fixture f;
  f.host("echo old > a");
  f.spec.changes_to = f.folder / "review";
  f.start();
  f.guest("echo new > a");
  f.write_back();
  f.guest("echo new > b");
  must(f.diff());
  CHECK(patched_copy(f) == f.guest(list_leaves));
}

TEST_CASE("a diff past a limit is refused whole") {
  Fixture f;
  f.start();
  f.guest("echo x > small; truncate -s 134217729 large");
  const auto refused = f.diff();
  CHECK((fails_with(refused, "/work/large is over 128") && refused.error().kind == ErrorKind::too_large));
  CHECK(f.logged("file_shown") == Lines{});
  CHECK(must(f.diff({{"small"}})) == Lines{});
  f.guest("truncate -s 120M large; for n in 1 2 3 4; do ln large large$n; done");
  CHECK(fails_with(f.diff(), "come to over 512"));
  f.guest("rm large*");
  // Links to one file are quick to make and to send.
  f.guest(
      "touch other; python3 -c 'import os\nfor n in range(100000): os.link([\"small\", \"other\"][n % 2], "
      "str(n))'");
  CHECK(fails_with(f.diff(), "over 100000 files"));
}

}  // namespace
}  // namespace mayfly

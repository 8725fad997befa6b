// Which files a guest's git is told that it need not read. tests/vm/test_git.py asks a real guest's.
#include <thread>

#include "lib/git/index.h"
#include "rootfs/erofs_reader.h"
#include "tests/unit/workspace/repository.h"

namespace mayfly {
namespace {

// The tracked files that git would take for unchanged without reading them.
Lines trusted(const Fixture& f, std::size_t index_disk = 0, const std::string& path = ".git/index",
              std::size_t tree_disk = 0) {
  rootfs::ErofsReader repository(f.workspace->disks()[index_disk].file.get()),
      tree(f.workspace->disks()[tree_disk].file.get());
  const auto index = must(repository.look_up(path)).value();
  const GitIndex parsed = parse_git_index(must(repository.read_all(index))).value();
  Lines paths;
  for (const IndexEntry& entry : parsed.entries) {
    const auto file = must(tree.look_up(entry.path));
    if (file && entry.seen.inode == (file->nid | 1U << 31) && entry.seen.size == file->size &&
        entry.seen.mtime == file->attributes.mtime.tv_sec && entry.seen.mtime < index.attributes.mtime.tv_sec)
      paths.push_back(entry.path);
  }
  return paths;
}

TEST_CASE("git need not read the files that are as the index has them, and must read all others") {
  Repository r;
  r.host(
      "ln -s a link; echo old | tee same-time edited; touch -hd 2020-01-01 *; git add .; git commit -qm "
      "more");
  SUBCASE("if the host's git has seen them") {
    r.host("sleep 0.05; touch a; touch -d 2020-01-01 a; git status");
  }
  SUBCASE("if it has not") { r.host("cp -a . ../copy; rm -r * .git; cp -a ../copy/. ."); }
  r.host("echo new | tee same-time edited; touch -d 2020-01-01 same-time");
  r.start();
  CHECK(trusted(r) == Lines{"a", "b", "link"});

  // The disk is amended, and keeps its index.
  r.host("echo new >a; touch -d 2020-01-01 a");
  r.start();
  CHECK(trusted(r) == Lines{"b", "link"});
}

TEST_CASE(
    "a file that is not older than the packing could be edited and keep its times, so git must read it") {
  Repository r;
  r.host("touch -d 2020-01-01 a; touch -d '1 minute' b; git status");
  r.start();
  CHECK(trusted(r) == Lines{"a"});
}

TEST_CASE("a linked worktree's index describes the files of the worktree's own disk") {
  Repository r;
  r.host("git worktree add -q ../tree; touch -d 2020-01-01 ../tree/a ../tree/b");
  r.spec.mounts = {{r.folder / "tree", "/work", true}};
  const auto check = [&](const Lines& expected) {
    r.start();
    const std::size_t tree = r.workspace->disks()[0].guest_path == "/work" ? 0 : 1;
    CHECK(trusted(r, 1 - tree, "worktrees/tree/index", tree) == expected);
  };
  check({"a", "b"});
  // A new packing gives the same inode number to other content.
  r.host(
      "echo new >../tree/a; touch -d 2020-01-01 ../tree/a; for entry in ../home/cache/mounts/*/; do grep -qr "
      "DIRC $entry || rm -r $entry; done");
  check({"b"});
}

}  // namespace
}  // namespace mayfly

// After an edit, a mount's disk is amended. It must come out as a new one would.
#include <sys/stat.h>

#include <random>

#include "lib/base/bytes.h"
#include "lib/base/sparse.h"
#include "lib/base/text.h"
#include "lib/git/index.h"
#include "rootfs/erofs_reader.h"
#include "tests/unit/workspace/fixture.h"
#include "workspace/saved.h"

namespace mayfly {
namespace {

int disk_of(const Workspace& workspace) { return workspace.disks().front().file.get(); }

std::string bytes_in(int file) { return must(read_file(fmt::format("/proc/self/fd/{}", file), GiB)); }

// Each entry with all that a guest can see of it. Hard links show as the first name of their inode.
void describe(const rootfs::ErofsReader& disk, const rootfs::ErofsReader::File& file, const std::string& path,
              std::map<std::uint64_t, std::string>& names, Lines& lines) {
  const auto& [mode, uid, gid, mtime, xattrs] = file.attributes;
  // An index has its own disk's inode numbers, and a time to suit its packing.
  if (const auto index = path == "/.git/index" ? parse_git_index(must(disk.read_all(file))) : std::nullopt) {
    names.emplace(file.nid, path);
    for (const IndexEntry& entry : index->entries)
      lines.push_back(fmt::format("{} {} {}", entry.path, to_hex(entry.id), entry.assume_unchanged));
    return;
  }
  lines.push_back(
      fmt::format("{} {:o} {}.{} {} {} {}", path, mode, mtime.tv_sec, mtime.tv_nsec, file.links,
                  names.try_emplace(file.nid, path).first->second,
                  file.type == S_IFDIR ? 0 : std::hash<std::string>()(must(disk.read_all(file)))));
  for (const auto& [name, nid] : must(disk.list(file)))
    describe(disk, must(disk.open(nid)), fmt::format("{}/{}", path, name), names, lines);
}

Lines describe(const Workspace& workspace) {
  const rootfs::ErofsReader disk(disk_of(workspace));
  std::map<std::uint64_t, std::string> names;
  Lines lines;
  describe(disk, must(disk.root()), "", names, lines);
  rootfs::erofs::SuperBlock super{};
  must(read_at(disk_of(workspace), rootfs::erofs::super_block_offset, writable_bytes_of(super)));
  CHECK(super.inodes == names.size());
  return lines;
}

std::string manifest_of(Workspace& workspace) {
  workspace::SavedWorkspace saved;
  must(workspace.save(saved));
  for (auto& [path, node] : saved.mounts.front().manifest.nodes) {
    if (!node.staged_digest.empty()) node = {.staged_digest = node.staged_digest};
  }
  return wire::encode(saved);
}

void check_against_a_new_disk(Fixture& f) {
  f.workspace = must(Workspace::prepare(f.spec, f.home, "box"));
  Home empty = f.home;
  must(remove_tree(empty.cache += "-empty"));
  const auto fresh = must(Workspace::prepare(f.spec, empty, "box"));
  REQUIRE(describe(*f.workspace) == describe(*fresh));
  REQUIRE((manifest_of(*f.workspace) == manifest_of(*fresh)));
  // The guest can read the raw disk.
  const auto has_mark = [](const Workspace& one) {
    return bytes_in(disk_of(one)).find("MARK") != std::string::npos;
  };
  REQUIRE(has_mark(*f.workspace) == has_mark(*fresh));
}

std::uint64_t bytes_read() { return keyed_number(must(read_file("/proc/self/io")), "rchar:").value(); }

TEST_CASE("random edits leave the disk and the manifest of a new packing") {
  const Lines edits{"mkdir -p $d; echo $n >$f",
                    "mkdir -p $d; seq $n 3000 >$f",
                    "mkdir -p $d; echo MARK >$f",
                    "mkdir -p $d; yes MARK | head -c 9000 >$f",
                    "mkdir -p $d; for i in $(seq 150); do true >$d/a-rather-long-name-$i; done",
                    "mkdir -p $d/MARK",
                    "rm $d/a-*",
                    "grep -rl MARK . | xargs rm; rmdir $(find -name MARK)",
                    "rm -r $f",
                    "rm -r $d",
                    "mv $d $e",
                    "mv $f $g",
                    "ln -f $f $g",
                    "ln -f $f $g",
                    "ln -sfT $n $f",
                    "chmod 700 $f $d",
                    "rm -r $d; echo $n >$d",
                    "rm $f; mkdir $f",
                    "echo '-----BEGIN PRIVATE KEY-----' >$f"};
  for (unsigned seed = 0; seed < 3; ++seed) {
    Fixture f;
    f.spec.mounts[0].writable = false;
    std::mt19937 random(seed);
    const auto pick = [&](const Lines& choices) { return choices[random() % choices.size()]; };
    const auto folder = [&] { return pick({"p", "q", "p/r", "q/r/s"}); };
    for (int round = 0; round < 30; ++round) {
      std::string script = "exec 2>/dev/null; set +e";
      for (int count = 0; count < 4; ++count) {
        script += fmt::format("; n={}", round);
        for (const char* name : {"d", "e"}) script += fmt::format("; {}={}", name, folder());
        for (const char* name : {"f=$d", "g=$e"}) script += fmt::format("; {}/{}", name, pick({"x", "y"}));
        script += "; " + pick(edits);
      }
      CAPTURE(script);
      f.host(script + "; true");
      if (round % 3 != 0) f.workspace.reset();
      check_against_a_new_disk(f);
    }
    f.start();
  }
}

TEST_CASE("an amended repository has the git files of a new packing") {
  Fixture f;
  f.host(
      "git init -q; mkdir d ../other; echo a | tee a d/b d/key .npmrc; ln a d/twin; git add .; git commit "
      "-qm one");
  f.spec.mounts.push_back({f.folder / "other", "/work/d/new/point"});
  for (const char* edit :
       {"true", "echo b >a", "echo '-----BEGIN PRIVATE KEY-----' >d/key", "echo _authToken=MARK >>.npmrc",
        "echo c >d/b", "git config --global user.name Other",
        "echo x >../ignore; git config --global core.excludesFile $PWD/../ignore",
        "git config --global --unset core.excludesFile", "git commit -qam two", "echo a >d/key", "mv d e"}) {
    CAPTURE(edit);
    f.host(edit);
    f.workspace.reset();
    check_against_a_new_disk(f);
  }
}

TEST_CASE("only what has changed is read, and a disk that is in use stays as it is") {
  Fixture f;
  f.spec.mounts[0].writable = false;
  f.host("head -c 8M /dev/urandom >large; echo one >f");
  const auto prepare = [&] { return must(Workspace::prepare(f.spec, f.home, "box")); };
  prepare();
  f.host("echo two >f");
  const std::uint64_t before = bytes_read();
  auto running = prepare();
  CHECK(bytes_read() - before < MiB);

  const std::string its_disk = bytes_in(disk_of(*running));
  f.host("echo three >f");
  prepare();
  CHECK((bytes_in(disk_of(*running)) == its_disk));

  // A checkpoint keeps a disk by a second name.
  running.reset();
  f.host("ln ../home/cache/mounts/*/disk ../saved; cp ../saved ../copy; echo four >f");
  prepare();
  f.host("cmp ../saved ../copy");
}

TEST_CASE("a damaged or overgrown disk is replaced") {
  Fixture f;
  f.host("echo one >f");
  check_against_a_new_disk(f);
  for (const char* damage : {"truncate -s 4K disk", "truncate -s 9 stamps", "rm manifest"}) {
    f.workspace.reset();
    f.host(fmt::format("echo more >>f; cd ../home/cache/mounts/*; {}", damage));
    check_against_a_new_disk(f);
  }
  for (int round = 0; round < 8; ++round) {
    f.host("head -c 1M /dev/urandom >f");
    check_against_a_new_disk(f);
    CHECK(must(size_of(disk_of(*f.workspace))) < 5 * MiB);
  }
}

}  // namespace
}  // namespace mayfly

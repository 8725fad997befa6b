#include <sys/sysmacros.h>

#include <cstring>
#include <random>

#include "lib/base/process.h"
#include "lib/base/units.h"
#include "lib/store/store.h"
#include "rootfs/erofs_reader.h"
#include "rootfs/erofs_writer.h"
#include "tests/unit/checks.h"

namespace mayfly::rootfs {
namespace {

struct TestDisk {
  // Debian's checker judges every disk too.
  void finish() {
    CHECK(must(writer.finish()) % 4096 == 0);
    must(run_for_output({"fsck.erofs", path}));
  }

  ErofsReader::File at(std::initializer_list<std::string_view> names) {
    ErofsReader::File found = must(reader.root());
    for (const auto name : names) found = must(reader.find(found, name)).value();
    return found;
  }

  TempFolder folder;
  std::string path = folder / "disk";
  Fd file = must(open_file(path, O_RDWR | O_CREAT));
  ErofsWriter writer{file.get()};
  ErofsReader reader{file.get()};
};

std::map<std::string, std::string> fill_at_random(TestDisk& disk) {
  std::mt19937 random(7);  // NOLINT(bugprone-random-generator-seed): a failure must repeat
  std::map<std::string, std::string> files;
  for (int i = 0; i < 3000; ++i) {
    const std::string name = std::string(random() % 40 + 1, "!.az\xe4"[random() % 5]) + std::to_string(i % 9);
    if (i % 10 == 0) {
      disk.writer.tree().remove("d/" + name);
      files.erase(name);
      continue;
    }
    const std::size_t size = i % 97 == 0 ? random() % (2 * MiB) : random() % 5 * 1024 + random() % 3 * 960;
    std::string& content = files[name] = std::string(size, '\0');
    for (std::size_t at = 0; at < size; at += random() % 9000 + 1) content[at] = static_cast<char>(i | 1);
    must(
        disk.writer.add_file("d/" + name, {.xattrs = {{"user.x", std::string(i % 7 * 1000, 'v')}}}, content));
  }
  disk.finish();
  return files;
}

TEST_CASE("files read back after replacing and removing, and the same calls give the same disk") {
  TestDisk disk;
  TestDisk again;
  const auto files = fill_at_random(disk);
  fill_at_random(again);
  for (const auto& [name, content] : files) {
    REQUIRE((must(disk.reader.read_all(disk.at({"d", name}))) == content));
  }
  CHECK((must(read_file(disk.path, GiB)) == must(read_file(again.path, GiB))));
}

TEST_CASE("attributes, link counts and parents") {
  TestDisk disk;
  const erofs::Xattrs kept{{"security.capability", std::string(20, '\1')}, {"user.empty", ""}};
  Attributes attributes{
      .mode = 04711, .uid = 4'000'000'000, .gid = 7, .mtime = {-5, 999'999'999}, .xattrs = kept};
  attributes.xattrs["trusted.overlay.opaque"] = attributes.xattrs["user.overlay.opaque"] = "y";
  must(disk.writer.add_file("a/b/file", attributes, "x"));
  must(disk.writer.add_directory("a", attributes));
  must(disk.writer.add_directory("", {.mode = 0700, .xattrs = {{"user.x", std::string(6100, 'r')}}}));
  must(disk.writer.add_special("a/c/device", {}, S_IFBLK, makedev(4095, 1'000'000)));
  must(disk.writer.add_symlink("long", {}, std::string(4095, 't')));
  for (const char* name : {"one", "two", "a/b/file"}) must(disk.writer.add_hard_link(name, "a/b/file"));
  disk.writer.tree().remove("two");
  disk.finish();

  for (const auto& file : {disk.at({"one"}), disk.at({"a"})}) {
    CHECK((file.attributes.mode & 07777) == 04711);
    CHECK(file.attributes.uid == 4'000'000'000);
    CHECK(file.attributes.mtime.tv_sec == -5);
    CHECK(file.attributes.mtime.tv_nsec == 999'999'999);
    CHECK(file.attributes.xattrs == kept);
  }
  CHECK(disk.at({"one"}).links == 2);
  CHECK(disk.at({"one"}).nid == disk.at({"a", "b", "file"}).nid);
  CHECK(disk.at({}).links == 3);
  CHECK(disk.at({"a"}).links == 4);
  CHECK(disk.at({"a", "b"}).attributes.mode == (S_IFDIR | 0755));
  const std::string listing = must(disk.reader.read_all(disk.at({"a", "b"})));
  const auto entries = must(erofs::decode_directory(listing));
  CHECK(entries.at(0).nid == disk.at({"a", "b"}).nid);
  CHECK(entries.at(1).nid == disk.at({"a"}).nid);
  CHECK(disk.at({"a", "c", "device"}).device == makedev(4095, 1'000'000));
  CHECK(must(disk.reader.read_all(disk.at({"long"}))) == std::string(4095, 't'));
}

TEST_CASE("a file over 4 GiB keeps its holes, and what follows it is found") {
  TestDisk disk;
  constexpr std::uint64_t size = 4 * GiB + 5;
  std::uint64_t done = 0;
  must(disk.writer.add_file("big", {}, size, [&](std::span<char> buffer) -> Result<> {
    std::memset(buffer.data(), 0, buffer.size());
    done += buffer.size();
    if (done == size) buffer.back() = '!';
    return {};
  }));
  must(disk.writer.add_file("d/after", {}, std::string(5000, 'a')));
  disk.finish();
  ErofsReader::File last_byte = disk.at({"big"});
  CHECK(last_byte.size == size);
  last_byte.data_offset += std::exchange(last_byte.size, 1) - 1;
  CHECK(must(disk.reader.read_all(last_byte)) == "!");
  CHECK(must(disk.reader.read_all(disk.at({"d", "after"}))) == std::string(5000, 'a'));
  CHECK(space_used(disk.path) < MiB);
}

TEST_CASE("small files share blocks") {
  TestDisk disk;
  for (int i = 0; i < 1000; ++i) must(disk.writer.add_file(std::to_string(i), {}, std::string(100, 'x')));
  CHECK(must(disk.writer.finish()) < 256 * KiB);
}

TEST_CASE("the tree's limits hold") {
  FileTree tree;
  std::string deepest;
  for (std::size_t i = 0; i < max_depth; ++i) deepest += "d/";
  must(tree.add(deepest, S_IFDIR));
  CHECK(fails_with(tree.add(deepest + "x", S_IFREG), "deeper than 256"));
  CHECK(fails_with(tree.add("a/../b", S_IFREG), "'..'"));
  Result<const FileTree::Node*> added;
  std::size_t count = max_depth;
  while ((added = tree.add("d", S_IFDIR))) ++count;
  CHECK(count == max_entries);
  CHECK(fails_with(added, "more than 2000000 files"));
  CHECK(fails_with(tree.charge(max_tree_text_bytes), "more than 256 MiB"));
}

}  // namespace
}  // namespace mayfly::rootfs

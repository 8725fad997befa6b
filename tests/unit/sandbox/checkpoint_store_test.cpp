#include <sys/stat.h>
#include <unistd.h>

#include "lib/base/error_kind.h"
#include "lib/base/random.h"
#include "sandbox/checkpoint/store.h"
#include "tests/unit/checks.h"

namespace mayfly::checkpoint {
namespace {

using namespace std::chrono_literals;

struct Shelf {
  std::shared_ptr<Checkpoint> draft(const std::string& name, Kind kind = Kind::checkpoint,
                                    Duration ttl = 1h) const {
    const std::int64_t now = unix_time_ns();
    auto made = must(store.make_draft({.kind = kind,
                                       .id = random_hex(8),
                                       .name = name,
                                       .sandbox = random_hex(6),
                                       .created_ns = now,
                                       .expires_ns = now + std::chrono::nanoseconds(ttl).count()}));
    must(made->add("data", std::string(256 * KiB, 'x')));
    return made;
  }
  std::string add(const std::string& name, Duration ttl = 1h) const {
    const auto made = draft(name, Kind::checkpoint, ttl);
    must(store.publish(*made));
    return fmt::format("{}/{}+{}", root, made->record.id, name);
  }
  std::size_t folders() const { return must(list_directory(root)).size(); }
  auto open(const std::string& ref) const { return store.open(Kind::checkpoint, ref); }

  TempFolder folder;
  std::string root = folder / "checkpoints";
  Store store{Home{.data = folder.path()}, MiB};
};

void overwrite(const std::string& path, std::uint64_t offset, std::string_view bytes) {
  must(write_all_at(must(open_file(path, O_WRONLY)).get(), bytes, offset));
}

void set_time(const std::string& path, timespec time) {
  REQUIRE(::utimensat(AT_FDCWD, path.c_str(), std::array{time, time}.data(), 0) == 0);
}

TEST_CASE("checkpoint store: one appears whole or not at all, under its id and its name") {
  const Shelf shelf;
  auto draft = shelf.draft("ready");
  CHECK(shelf.store.list(Kind::checkpoint).empty());
  shelf.store.sweep();
  SUBCASE("abandoned") {
    draft.reset();
    CHECK(shelf.folders() == 0);
  }
  SUBCASE("published") {
    draft->contents.prefetch = "pages";
    must(shelf.store.publish(*draft));
    CHECK(must(shelf.open(draft->record.id))->contents.prefetch == "pages");
    CHECK(must(shelf.open("ready"))->record.id == draft->record.id);
    CHECK(shelf.store.open(Kind::paused, "ready").error().kind == ErrorKind::not_found);
    for (const char* ref : {"", ".", "../checkpoints"})
      CHECK(shelf.open(ref).error().kind == ErrorKind::not_found);
  }
  SUBCASE("beaten to its name") {
    shelf.add("ready");
    CHECK(shelf.store.publish(*draft).error().kind == ErrorKind::conflict);
    CHECK(shelf.store.make_draft({.name = "ready"}).error().kind == ErrorKind::conflict);
  }
}

TEST_CASE("checkpoint store: files stay while a sandbox or another checkpoint uses them, and count once") {
  const Shelf shelf;
  shelf.add("first");
  auto first = must(shelf.open("first"));
  must(shelf.store.remove(Kind::checkpoint, "first"));
  CHECK(!shelf.open("first"));
  auto second = shelf.draft("second", Kind::fork);
  const std::uint64_t before = shelf.store.bytes_used();
  must(shelf.store.import_file(*second, "contents", -1));  // any file that another folder has
  CHECK(shelf.store.bytes_used() == before);
  first.reset();
  CHECK(shelf.folders() == 1);
  CHECK(verify_file(second->folder(), second->record.files.back()));
  second.reset();
  CHECK(shelf.folders() == 0);
}

TEST_CASE("checkpoint store: a file from outside outlives its source, also where it cannot be linked") {
  const Shelf shelf;
  const auto draft = shelf.draft("");
  const Fd source = must(open_file(shelf.folder / "image", O_RDWR | O_CREAT));
  must(write_all_at(source.get(), "image", 100 * MiB));
  SUBCASE("linked") {}
  SUBCASE("copied") { must(remove_tree(shelf.folder / "image")); }
  must(shelf.store.import_file(*draft, "image", source.get()));
  must(remove_tree(shelf.folder / "image"));
  must(shelf.store.publish(*draft));
  std::string read(5, '\0');
  must(read_at(must(open_at(draft->folder(), "image", O_RDONLY)).get(), 100 * MiB, read));
  CHECK(read == "image");
}

TEST_CASE("checkpoint store: the quota refuses a new one, and takes none away") {
  const Shelf shelf;
  for (const char* name : {"a", "b", "c"}) shelf.add(name);
  CHECK(shelf.store.publish(*shelf.draft("d")).error().kind == ErrorKind::full);
  CHECK(shelf.folders() == 3);
  must(shelf.store.remove(Kind::checkpoint, "a"));
  shelf.add("d");
}

TEST_CASE("checkpoint store: one that has expired is refused at once, and swept with what crashes left") {
  const Shelf shelf;
  shelf.add("fresh");
  const std::string unreadable = shelf.add("unreadable");
  shelf.add("stale", -1s);
  must(remove_tree(unreadable + "/record"));
  must(make_directories(shelf.root + "/.held-crashed"));
  CHECK(fails_with(shelf.open("stale"), "the checkpoint 'stale' has expired"));
  CHECK(shelf.store.list(Kind::checkpoint).size() == 2);
  CHECK(shelf.store.sweep(1h) == 1);
  CHECK(shelf.folders() == 2);
  CHECK(shelf.store.sweep(0s) == 1);
  CHECK(shelf.open("fresh"));
}

TEST_CASE("checkpoint store: damage is refused by name") {
  const Shelf shelf;
  const std::string path = shelf.add("c"), data = path + "/data";
  struct stat sealed {};
  REQUIRE(::stat(data.c_str(), &sealed) == 0);
  std::string cause = "it is damaged: its file data does not match its checksum";
  SUBCASE("a byte") {
    overwrite(data, 5000, "y");
    set_time(data, {sealed.st_mtim.tv_sec + 1, 0});
  }
  SUBCASE("a byte that changed by itself, once the host has booted again") {
    overwrite(data, 5000, "y");
    set_time(data, sealed.st_mtim);
    must(write_file(path + "/checked", "an earlier boot"));
  }
  SUBCASE("cut short") {
    REQUIRE(::truncate(data.c_str(), 4096) == 0);
    cause = "it is damaged: its file data has 4096 bytes";
  }
  SUBCASE("missing") {
    must(remove_tree(data));
    cause = "it is damaged: cannot open data";
  }
  SUBCASE("the record") {
    overwrite(path + "/record", 120, "?");
    cause = "it is damaged: its record does not match";
  }
  SUBCASE("newer") {
    overwrite(path + "/record", 18, "9");
    cause = "it is newer than this Mayfly";
  }
  const auto opened = shelf.open("c");
  REQUIRE(fails_with(opened, "cannot use the checkpoint 'c': " + cause));
  CHECK(opened.error().kind == ErrorKind::invalid);
  must(shelf.store.remove(Kind::checkpoint, "c"));
}

TEST_CASE("checkpoint store: one that was restored from a backup, with other times, opens") {
  const Shelf shelf;
  set_time(shelf.add("c") + "/data", {1, 0});
  CHECK(shelf.open("c"));
}

}  // namespace
}  // namespace mayfly::checkpoint

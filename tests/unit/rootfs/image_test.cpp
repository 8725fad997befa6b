#include "rootfs/erofs_reader.h"
#include "rootfs/import/registry.h"
#include "snapshot/ranges.h"
#include "tests/unit/checks.h"

namespace mayfly::rootfs {
namespace {

struct Stored {
  std::string add(const std::string& name, std::string_view content) const {
    const Draft draft = must(store.disks().make_draft());
    const Filler fill = [&](ErofsWriter& writer) {
      return writer.add_file("file", {}, content).map([] { return std::string(); });
    };
    const auto record =
        ImageRecord::of({.user = "app"}, must(add_layer(store.disks(), draft, {}, fill, false)).disk);
    must(store.publish(record, {name}));
    return record.id;
  }

  TempFolder folder;
  Home home{.data = folder.path()};
  Install install{folder / "prefix"};
  ImageStore store{home};
};

TEST_CASE_FIXTURE(Stored, "an image opens by each spelling of its name, and by its id") {
  const std::string id = add("python", "a");
  for (const std::string& ref : std::vector<std::string>{"python:latest", "docker.io/library/python",
                                                         id.substr(0, 12), "sha256:" + id}) {
    const Image image = must(open_image(home, install, ref));
    CHECK(image.name == "python");
    CHECK(image.id == id);
    CHECK(image.config.user == "app");
    CHECK((::fcntl(image.disk.files.at(0).get(), F_GETFL) & O_ACCMODE) == O_RDONLY);
  }
  CHECK(fails_with(open_image(home, install, id.substr(0, 11)), "no image named"));
  CHECK(fails_with(open_image(home, install, "pyhton"), "the nearest is 'python'"));
  CHECK(fails_with(open_image(home, install, "../python"), "not an image name"));
  for (const char* name : {"default", "dev"})
    CHECK(open_image(home, install, name).error().hint.find("scripts/setup") != std::string::npos);
}

TEST_CASE_FIXTURE(Stored, "garbage is what has no name, and an open disk outlives it") {
  CHECK(collect_garbage(home) == 0);
  const std::string old_id = add("team/x", "old");
  const Image running = must(open_image(home, install, "team/x"));
  add("team/x", "new");
  CHECK(collect_garbage(home) > 0);
  CHECK(collect_garbage(home) == 0);
  CHECK(!exists(store.folder_of(old_id)));
  CHECK(must(read_to_end(running.disk.files.at(0).get(), MiB)).find("old") != std::string::npos);
  CHECK(open_image(home, install, "team/x"));
}

TEST_CASE_FIXTURE(Stored, "a record of format 1 opens") {
  const std::string id(64, 'a');
  must(make_directories(built_in_folder(install, "default")));
  must(write_file(built_in_folder(install, "default") + "/disk.erofs", ""));
  must(write_file(
      built_in_folder(install, "default") + "/image.json",
      R"({"format":1,"id":")" + id +
          R"(","config":{"env":["A=1"],"entrypoint":[],"cmd":["sh"],"working_dir":"/w","user":""}})"));
  const Image image = must(open_image(home, install, "default"));
  CHECK(image.id == id);
  CHECK(image.config.env == std::vector<std::string>{"A=1"});
  CHECK(image.config.working_dir == "/w");
}

TEST_CASE_FIXTURE(Stored, "what a draft holds is no garbage") {
  const Filler fill = [](ErofsWriter&) { return "a note"; };
  std::string id;
  {
    const Draft draft = must(store.disks().make_draft());
    const NewLayer layer = must(add_layer(store.disks(), draft, {}, fill, false));
    CHECK(layer.note == "a note");
    id = layer.disk.id;
    collect_garbage(home);
    CHECK(store.disks().open(id));
  }
  collect_garbage(home);
  CHECK(!store.disks().open(id));
}

TEST_CASE_FIXTURE(Stored, "a disk in more extents than the VMM takes becomes one piece") {
  const Draft draft = must(store.disks().make_draft());
  const std::size_t count = 2 * snapshot::max_extents + 2;
  const auto name_of = [](std::size_t number) { return fmt::format("{}/{}", number / 100, number); };
  const Filler fill = [&](ErofsWriter& writer) {
    std::string content(3000, '\0');
    for (std::size_t number = 0; number < count; ++number) {
      content[0] = number + 1 == count ? 'z' : '\0';
      must(writer.add_file(name_of(number), {}, content));
    }
    return "";
  };
  const Filler thin_out = [&](ErofsWriter& writer) {
    for (std::size_t number = 0; number < count; number += 2) writer.tree().remove(name_of(number));
    return "";
  };
  const Disk base = must(add_layer(store.disks(), draft, {}, fill, false)).disk;
  const Disk disk = must(add_layer(store.disks(), draft, base, thin_out, false)).disk;
  CHECK(disk.map.extents.size() == 1);
  ErofsReader reader(disk);
  const auto inner = must(reader.find(must(reader.root()), std::to_string((count - 1) / 100))).value();
  CHECK(!must(reader.find(inner, std::to_string(count - 2))));
  CHECK(must(reader.read_all(must(reader.find(inner, std::to_string(count - 1))).value()))[0] == 'z');
}

TEST_CASE("only a registry on loopback may do without TLS") {
  for (const char* ref : {"localhost/x", "localhost:5000/x:1", "127.0.0.1:5000/x"}) {
    CHECK(is_loopback_registry(ref));
  }
  for (const char* ref : {"localhost", "localhost:1", "localhost.example/x", "127.0.0.1.example/x",
                          "192.0.2.1/x", "localhost:5000@example.com/x"}) {
    CHECK(!is_loopback_registry(ref));
  }
}

}  // namespace
}  // namespace mayfly::rootfs

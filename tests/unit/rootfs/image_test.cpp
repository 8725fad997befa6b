#include "rootfs/import/pull.h"
#include "tests/unit/checks.h"

namespace mayfly::rootfs {
namespace {

struct Stored {
  std::string add(const std::string& name, std::string_view content) const {
    const Draft draft = must(store.make_draft());
    const Filler fill = [&](ErofsWriter& writer) { return writer.add_file("file", {}, content); };
    std::string id = must(write_image(draft.path(), {.user = "app"}, fill, true));
    must(store.publish(draft.path(), id, {name}));
    return id;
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
    CHECK((::fcntl(image.disk.get(), F_GETFL) & O_ACCMODE) == O_RDONLY);
  }
  CHECK(fails_with(open_image(home, install, id.substr(0, 11)), "no image named"));
  CHECK(fails_with(open_image(home, install, "pyhton"), "the nearest is 'python'"));
  CHECK(fails_with(open_image(home, install, "../python"), "not an image name"));
  CHECK(open_image(home, install, "default").error().hint.find("scripts/setup") != std::string::npos);
}

TEST_CASE_FIXTURE(Stored, "garbage is what has no name, and an open disk outlives it") {
  CHECK(collect_garbage(home) == 0);
  const std::string old_id = add("team/x", "old");
  const Image running = must(open_image(home, install, "team/x"));
  add("team/x", "new");
  CHECK(collect_garbage(home) > 0);
  CHECK(collect_garbage(home) == 0);
  CHECK(!exists(store.folder_of(old_id)));
  CHECK(must(read_to_end(running.disk.get(), MiB)).find("old") != std::string::npos);
  CHECK(open_image(home, install, "team/x"));
}

TEST_CASE_FIXTURE(Stored, "a record of format 1 opens") {
  const std::string id(64, 'a');
  must(make_directories(default_image_folder(install)));
  must(write_file(default_image_folder(install) + "/disk.erofs", ""));
  must(write_file(
      default_image_folder(install) + "/image.json",
      R"({"format":1,"id":")" + id +
          R"(","config":{"env":["A=1"],"entrypoint":[],"cmd":["sh"],"working_dir":"/w","user":""}})"));
  const Image image = must(open_image(home, install, "default"));
  CHECK(image.id == id);
  CHECK(image.config.env == std::vector<std::string>{"A=1"});
  CHECK(image.config.working_dir == "/w");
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

// The whole of a write-back, guards and applying included, against a source with canaries around it. It
// runs unconfined, so that the canaries test the code itself.
#include "writeback/write_back.h"

#include <unistd.h>

#include "agent/mounts/change_stream.h"
#include "lib/base/files.h"
#include "lib/base/text.h"
#include "tests/fuzz/target.h"
#include "workspace/content.h"
#include "workspace/pack/pack_cache.h"

namespace mayfly::fuzz {
namespace {

using namespace writeback;
using agent::ChangeKind;

enum Choice : std::uint8_t { for_review = 1, host_edits = 2, log_fails = 4, owner_dies = 8 };

// Every entry under a folder → its mode, and its content or target.
using Listing = std::map<std::string, std::string>;

void list(int root, const std::string& folder, Listing& listing) {
  const auto opened = open_beneath(root, folder, O_RDONLY | O_DIRECTORY);
  if (!opened) return;
  const auto names = list_directory(".", opened->get()).value();
  for (const auto& name : names) {
    const std::string path = join_path(folder, name);
    const auto status = status_beneath(root, path);
    if (!status) continue;
    EXPECT(kind_of(status->st_mode) != Kind::special && (status->st_mode & (S_ISUID | S_ISGID)) == 0);
    listing[path] = fmt::format("{:o} ", status->st_mode);
    if (S_ISDIR(status->st_mode)) list(root, path, listing);
    if (S_ISLNK(status->st_mode)) listing[path] += link_beneath(root, path).value();
    if (S_ISREG(status->st_mode)) listing[path] += hash_file(root, path).value_or("");
  }
}

Listing listing_of(const std::string& folder) {
  Listing listing;
  list(open_file(folder, O_PATH).value().get(), "", listing);
  return listing;
}

struct World {
  World() {
    EXPECT(remove_tree(top));
    for (const char* folder : {"outside/d", "source/d/e", "source/.git/hooks", "source/.git/objects",
                               "source/.git/refs/heads", "staging", "kept", "withheld", "review"}) {
      EXPECT(make_directories(at(folder), 0755));
    }
    for (const char* file : {"outside/f", "outside/d/f", "source/f", "source/d/f", "source/.env",
                             "source/.git/hooks/pre-commit"}) {
      EXPECT(write_file(at(file), file, 0644));
    }
    EXPECT(write_file(at("source/.git/HEAD"), "ref: refs/heads/main\n", 0644));
    EXPECT(write_file(at("source/.git/config"), "[core]\n\trepositoryformatversion = 0\n", 0644));
    EXPECT(::symlink("../outside", at("source/out").c_str()) == 0 &&
           ::symlink("d", at("source/l").c_str()) == 0);
    EXPECT(::link(at("outside/f").c_str(), at("source/shared").c_str()) == 0);
  }

  std::string at(std::string_view path) const { return join_path(top, path); }

  // Every world is alike, so the first one's disk serves all.
  const PackedMount& packed() const {
    static const auto mounts =
        pack_mounts({{at("source"), "/work", true}}, {}, {.cache = scratch() + "/cache"}).value();
    return mounts.front();
  }

  Result<> run(Job::Task task, std::string_view records, bool reviews, const Owner& owner) const {
    const Job job{.task = task,
                  .mount = packed().mount,
                  .folders = {at("staging"), reviews ? at("review") : "", at("kept"), at("withheld")},
                  .journal = std::string(journal_prefix) + "fuzz",
                  .manifest = encode_manifest(packed().manifest),
                  .protected_paths = packed().manifest.protected_paths,
                  // With nearly all of the allowance for holes gone, no input takes long to hash.
                  .allowance = {.max_bytes = 256 * KiB, .hole_bytes = max_hole_bytes - MiB},
                  .stream_milliseconds = 60'000};
    return run_write_back(job,
                          {file_of(std::string(agent::change_stream_magic).append(records)),
                           open_file(at("source"), O_RDONLY).value(), duplicate(packed().disk.get()).value()},
                          owner);
  }

  std::string top = scratch() + "/world";
};

// No path that was not announced has changed, and no symlink that came back leads out of the source.
void check_source(const World& world, const Listing& before, const std::set<std::string>& announced) {
  const Listing after = listing_of(world.at("source"));
  for (const auto& [path, entry] : before) {
    EXPECT(announced.contains(path) || (after.contains(path) && after.at(path) == entry));
  }
  for (const auto& [path, entry] : after) {
    if (before.contains(path) && before.at(path) == entry) continue;
    EXPECT(announced.contains(path));
    EXPECT(!entry.starts_with("120777 ") ||
           is_within(resolve_on_host(world.at("source"), path), world.at("source")));
    EXPECT(entry.starts_with("4") || ("/" + path).find("/.git/hooks/") == std::string::npos);
  }
  for (const char* guarded : {".env", ".git/hooks/pre-commit"})
    EXPECT(after.contains(guarded) && after.at(guarded) == before.at(guarded));
}

std::string record(ChangeKind kind, const std::string& path, const std::string& text = "") {
  const auto size = [](const std::string& bytes) { return static_cast<std::uint16_t>(bytes.size()); };
  return pack(agent::ChangeHeader{kind, 04755, size(path), size(text), 1, 2}) + path + text;
}

std::string file(const std::string& path, const std::string& content = "text") {
  return record(ChangeKind::file, path) + pack(static_cast<std::uint32_t>(content.size())) + content +
         pack(0U);
}

std::string folder(const std::string& path) { return record(ChangeKind::directory, path); }

}  // namespace

void run(Input input) {
  const std::uint8_t choices = input.byte();
  const World world;
  world.packed();
  if ((choices & host_edits) != 0) {
    EXPECT(write_file(world.at("source/f"), "host") && remove_tree(world.at("source/d")));
    EXPECT(::symlink("../outside/d", world.at("source/d").c_str()) == 0);
  }
  const Listing outside = listing_of(world.at("outside"));
  const Listing before = listing_of(world.at("source"));

  const bool reviews = (choices & for_review) != 0;
  bool dies = (choices & owner_dies) != 0;
  std::set<std::string> announced;
  const Owner owner{[](const Receipt& receipt) -> Result<Answer> {
                      EXPECT(receipt.allowance.bytes <= receipt.allowance.max_bytes);
                      return {};
                    },
                    [&](const Changes& changes) -> Result<Answer> {
                      if (std::exchange(dies, false)) return fail("killed");
                      if ((choices & log_fails) != 0) return Answer{"the log is full"};
                      for (const auto& [path, change] : changes) {
                        if (change.goes_ahead() && !reviews) announced.insert(path);
                      }
                      return {};
                    },
                    [](const Report&) -> Result<Answer> { return {}; }};
  if (!world.run(Job::Task::write_back, input.rest(), reviews, owner)) {
    EXPECT(world.run(Job::Task::resume, "", reviews, owner));
    EXPECT(world.run(Job::Task::sweep, "", reviews, owner));
  }

  EXPECT(listing_of(world.at("outside")) == outside);
  EXPECT(list_directory(world.top).value().size() == 6);
  check_source(world, before, announced);
  for (const auto& [path, entry] : listing_of(world.at("withheld")))
    EXPECT(entry.starts_with("4") || entry.starts_with("100600 ") || path == "deleted.txt");
}

std::vector<std::string> seeds() {
  using ChangeKind::end, ChangeKind::failed, ChangeKind::hard_link, ChangeKind::moved, ChangeKind::removed,
      ChangeKind::special, ChangeKind::symlink, ChangeKind::unsent;
  const std::string id(40, 'a');
  const std::vector<std::string> streams = {
      folder("d") + file("d/g") + record(hard_link, "h", "d/g") + record(removed, "d/f") + file("f") +
          file("shared"),
      record(symlink, "d", "../outside") + folder("l") + record(special, "l/p") + folder("out") +
          file("out/f") + record(symlink, "up", "l/../..") + record(symlink, "in", "/work/f") + file(".env"),
      record(removed, "d") + folder("e") + record(moved, "e/f", "d/f") + record(unsent, "e/deep", "why") +
          record(ChangeKind::file, "holes") + pack(agent::hole_chunk, std::uint64_t{9000}, 1U) + "x" +
          pack(0U),
      folder(".git") + file(".git/HEAD", id + "\n") + file(".git/config", "[core]\nfsmonitor = ./f\n") +
          folder(".git/hooks") + file(".git/hooks/post-merge") + record(removed, ".git/hooks/pre-commit") +
          folder(".git/refs") + file(".git/refs/stash", id + "\n") + file(".git/index", "DIRC"),
      folder("n") + folder("n/.git") + file("n/.git/HEAD", "ref: refs/heads/x\n") + folder("n/.git/objects") +
          folder("n/.git/refs") + file("n/.git/config", "[remote \"o\"]\nurl = https://example.com/r\n"),
      file("f") + record(failed, "", "why"),
  };
  std::vector<std::string> all;
  for (const auto& records : streams) {
    for (const int choices : {0, +for_review, +host_edits, +log_fails, +owner_dies})
      all.push_back(byte(choices) + records + record(end, ""));
  }
  return all;
}

}  // namespace mayfly::fuzz

// Streams that no honest agent sends.
#include <fcntl.h>

#include <random>

#include "agent/mounts/change_stream.h"
#include "lib/base/sha256.h"
#include "tests/unit/workspace/fixture.h"
#include "workspace/paths.h"
#include "writeback/receiver.h"

namespace mayfly {
namespace {

using agent::ChangeKind;

template <typename T>
std::string bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string record(ChangeKind kind, const std::string& path, const std::string& text = "",
                   std::int64_t nanoseconds = 0) {
  return bytes_of(agent::ChangeHeader{kind, 0755, static_cast<std::uint16_t>(path.size()),
                                      static_cast<std::uint16_t>(text.size()), 1, nanoseconds}) +
         path + text;
}

std::string file(const std::string& path, const std::string& content = "guest") {
  return record(ChangeKind::file, path) + bytes_of(static_cast<std::uint32_t>(content.size())) + content +
         bytes_of(std::uint32_t{0});
}

std::string stream(const std::string& records) {
  return std::string(agent::change_stream_magic) + records + record(ChangeKind::end, "");
}

struct Victim : Fixture {
  Victim() {
    host("mkdir ../outside; echo old | tee first ../outside/f; ln -s ../outside link");
    spec.max_bytes = MiB;
    start();
  }
  std::string everything() const { return listing(source) + listing(folder / "outside"); }
};

TEST_CASE("a malformed stream changes nothing, not even what came before the fault") {
  Victim f;
  const std::string before = f.everything();
  std::string deep;
  std::string too_deep;
  for (std::size_t i = 0; i <= agent::max_change_depth; ++i) {
    too_deep += record(ChangeKind::directory, deep += i == 0 ? "d" : "/d");
  }
  const std::vector<std::pair<std::string, std::string>> faults = {
      {file("../outside/f"), "not plain and relative"},
      {file(f.folder / "outside/f"), "not plain and relative"},
      {record(ChangeKind::directory, "d") + file("d/../../outside/f"), "not plain and relative"},
      {file(std::string("a\0b", 3)), "not plain and relative"},
      {file(std::string(256, 'n')), "not plain and relative"},
      {record(ChangeKind::removed, ""), "not plain and relative"},
      {record(ChangeKind::removed, "."), "not plain and relative"},
      {record(ChangeKind::moved_out, "f", "../outside/f"), "not plain and relative"},
      {too_deep, "not plain and relative"},
      {file("link/f"), "not in a folder"},
      {record(ChangeKind::removed, "link/f"), "not in a folder"},
      {record(ChangeKind::symlink, "s", ".") + file("s/f"), "not in a folder"},
      {record(ChangeKind::directory, "d") + record(ChangeKind::symlink, "d", "."), "twice"},
      {record(ChangeKind::hard_link, "h", "../outside/f"), "hard link to no file"},
      {record(ChangeKind::symlink, "s", ""), "impossible symlink"},
      {record(ChangeKind::directory, "d", "", (1 << 30) - 1), "impossible time"},
      {record(static_cast<ChangeKind>(99), "x"), "unknown kind"},
      {file("big", std::string(MiB, 'x')), "disk limit"},
      {record(ChangeKind::file, "huge") + bytes_of(std::uint32_t{1} << 31), "disk limit"},
      {record(ChangeKind::moved, "m", "../outside/f"), "moved from nowhere"},
      {record(ChangeKind::moved, "m", "link"), "moved from nowhere"},
      {record(ChangeKind::failed, "", "its disk broke"), "its disk broke"},
  };
  for (const auto& [records, words] : faults) {
    const auto report = f.write_back_stream(stream(file("first") + records));
    CHECK(report.outcome == Writeback::lost);
    CHECK(mentions(report.notes, words));
  }
  CHECK(mentions(f.write_back_stream("mayfly changes 2").notes, "unknown format"));
  CHECK(mentions(f.write_back_stream(stream(file("first")), Clock::now()).notes, "timed out"));
  CHECK(f.everything() == before);
  CHECK(f.logged("file_out").empty());
  CHECK(must(read_file(f.kept + "/work/first")) == "guest");
}

TEST_CASE("a stream that is cut anywhere changes nothing") {
  Victim f;
  const std::string before = f.everything();
  const std::string whole = stream(file("first") + record(ChangeKind::removed, "link"));
  for (std::size_t size = 0; size < whole.size(); ++size) {
    CHECK(f.write_back_stream(whole.substr(0, size)).outcome == Writeback::lost);
  }
  CHECK(f.everything() == before);
  CHECK(f.write_back_stream(whole).outcome == Writeback::complete);
  CHECK(f.host("ls; cat first") == "first\nguest");
}

TEST_CASE("a symlink that is claimed to be a folder is replaced, not followed") {
  Victim f;
  CHECK(f.write_back_stream(stream(record(ChangeKind::directory, "link") + file("link/f"))).outcome ==
        Writeback::complete);
  CHECK(f.host("cat ../outside/f link/f") == "old\nguest");
}

// The checks above stop a stream earlier. This one also holds if the host makes a symlink after them.
TEST_CASE("no path is opened above the mount or through a symlink") {
  Victim f;
  f.host("mkdir d; touch d/f; ln -s d inside");
  const Fd root = must(open_file(f.source, O_PATH));
  CHECK(workspace::open_parent(root.get(), "d/f"));
  for (const std::string& path : Lines{"../outside/f", f.folder / "outside/f", "link/f", "inside/f"}) {
    CAPTURE(path);
    CHECK_FALSE(workspace::open_parent(root.get(), path));
    CHECK_FALSE(open_beneath(root.get(), path, O_RDONLY));
  }
}

TEST_CASE("entries count against the limits, however small") {
  Victim f;
  std::string many;
  for (int i = 0; i < 300; ++i) many += file(std::to_string(i));
  CHECK(mentions(f.write_back_stream(stream(many)).notes, "disk limit"));

  must(write_file(f.folder / "stream", stream(many)));
  using namespace writeback;
  Staging staging({f.home.run, must(open_file(f.home.run, O_RDONLY))}, {.max_bytes = GiB, .max_entries = 10});
  const Fd input = must(open_file(f.folder / "stream", O_RDONLY));
  const auto received = receive_changes(input.get(), no_deadline, {{}, Filter({}, {}, {})}, staging);
  CHECK(fails_with(received.status, "over 10 entries"));
  CHECK(received.present.size() == 10);
}

TEST_CASE("bytes between holes count as whole blocks") {
  Victim f;
  std::string records = record(ChangeKind::file, "comb");
  for (int i = 0; i < 300; ++i)
    records += bytes_of(1U) + "x" + bytes_of(agent::hole_chunk) + bytes_of(std::uint64_t{8191});
  CHECK(mentions(f.write_back_stream(stream(records + bytes_of(0U))).notes, "disk limit"));
}

TEST_CASE("a moved file comes from the disk and costs nothing, but only once") {
  Fixture f;
  f.host("seq 300000 > big");
  const std::string content = f.host("cat big");
  f.spec.max_bytes = MiB;
  f.start();
  const std::string once = record(ChangeKind::removed, "big") + record(ChangeKind::moved, "new", "big");
  CHECK(mentions(f.write_back_stream(stream(once + record(ChangeKind::moved, "twin", "big"))).notes,
                 "disk limit"));
  for (int sync = 0; sync < 2; ++sync) CHECK(f.write_back_stream(stream(once)).notes == Lines{});
  CHECK(f.host("ls") == "new\n");
  CHECK(f.host("cat new") == content);
  CHECK(f.logged("file_out", {"sha256"}) == Lines{"/work/big", "/work/new " + sha256(content)});
}

TEST_CASE("a file that the guest cannot read costs only itself, and is not taken for deleted") {
  Victim f;
  f.write_back_stream(stream(file("bad", "earlier")));
  const auto report =
      f.write_back_stream(stream(record(ChangeKind::file, "bad") + bytes_of(agent::unreadable_chunk) +
                                 record(ChangeKind::hard_link, "twin", "bad") + file("good")));
  CHECK(report.outcome == Writeback::lost);
  CHECK(mentions(report.notes, "/work/bad, /work/twin: the guest could not read it"));
  CHECK(f.host("cat bad good") == "earlierguest");
}

TEST_CASE("hard links do not multiply a file that the host rewrites") {
  Victim f;
  std::string records = file("seed", "[remote \"r\"]\nurl = https://" + std::string(200 * KiB, 'x'));
  for (const std::string name : {"a", "b", "c", "d", "e", "f"}) {
    records += record(ChangeKind::directory, name) + record(ChangeKind::directory, name + "/.git") +
               record(ChangeKind::hard_link, name + "/.git/config", "seed");
  }
  CHECK(mentions(f.write_back_stream(stream(records)).notes, "disk limit"));
  CHECK(f.host("du -sm --apparent-size . ../home/kept | cut -f1") == "1\n1\n");
}

TEST_CASE("nor one that is withheld") {
  Victim f;
  std::string records = file("seed", std::string(200 * KiB, 'x'));
  for (int name = 0; name < 20; ++name)
    records += record(ChangeKind::hard_link, fmt::format("{}.code-workspace", name), "seed");
  f.write_back_stream(stream(records));
  CHECK(f.host("cd " + f.withheld + "; ls work | wc -l; du -sm --apparent-size | cut -f1") == "20\n1\n");
}

TEST_CASE("no well-formed stream reaches outside the mount or plants git's files") {
  Victim f;
  const std::string outside = f.listing(f.folder / "outside");
  std::mt19937 random(3);  // NOLINT(bugprone-random-generator-seed): a failure must repeat
  const auto pick = [&](const Lines& words) { return words[random() % words.size()]; };
  const std::function<std::string(const std::string&, int)> tree = [&](const std::string& prefix, int depth) {
    std::string records;
    for (const char* name : {"link", "f", ".git", "hooks", "commondir"}) {
      const std::string path = prefix + name;
      switch (random() % 6) {
        case 0: records += file(path); break;
        case 1: records += record(ChangeKind::removed, path); break;
        case 2:
          records += record(ChangeKind::symlink, path,
                            pick({".", "..", "../..", "link", "f/..", "../outside", "../link"}));
          break;
        case 3: break;
        default:
          records += record(ChangeKind::directory, path) + (depth < 2 ? tree(path + "/", depth + 1) : "");
      }
    }
    return records;
  };
  for (int round = 0; round < 60; ++round) {
    CHECK(f.write_back_stream(stream(tree("", 0))).outcome != Writeback::lost);
    CHECK(f.host(R"(find . ! -type d \( -path '*/.git/hooks*' -o -name .git -o -name commondir \))").empty());
    CHECK(f.host("find . -type l ! -path ./link -exec realpath -mq {} + | grep -v ^$PWD || true").empty());
  }
  CHECK(f.listing(f.folder / "outside") == outside);
}

TEST_CASE("a file that is said to be unchanged brings no content, so it can change nothing") {
  Victim f;
  REQUIRE(f.write_back_stream(stream(file("known"))).outcome == Writeback::complete);
  const std::string before = f.everything();
  const std::string known = record(ChangeKind::unchanged, "known");
  CHECK(f.write_back_stream(stream(known)).outcome == Writeback::complete);
  for (const auto& records :
       {record(ChangeKind::unchanged, "known", "", 7), known + record(ChangeKind::unchanged, "first")})
    CHECK(mentions(f.write_back_stream(stream(records)).notes, "the guest did not send it"));
  CHECK(mentions(f.write_back_stream(stream(known + record(ChangeKind::hard_link, "new", "known"))).notes,
                 "a hard link to no file that it sent"));
  CHECK(f.everything() == before);
}

}  // namespace
}  // namespace mayfly

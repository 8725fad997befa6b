// The way from marked blocks to `file_read` records, on real disks. The test sets the marks, as the VMM
// would.
#include "sandbox/mounts/read_log.h"

#include <unistd.h>

#include <nlohmann/json.hpp>
#include <random>

#include "agent/mounts/update_stream.h"
#include "lib/base/bytes.h"
#include "lib/base/process.h"
#include "lib/base/sparse.h"
#include "lib/base/text.h"
#include "rootfs/erofs_reader.h"
#include "sandbox/mounts/update_files.h"
#include "tests/unit/checks.h"

namespace mayfly {
namespace {

using Lines = std::vector<std::string>;

struct Reader {
  explicit Reader(const std::vector<MountDisk>& disks) : reads(must(ReadLog::create(disks))) {
    reads->open(*log, nullptr);
  }

  void mark(std::uint64_t block) const {
    char byte = 0;
    must(read_at(reads->marks(0), block / 8, {&byte, 1}));
    must(write_all_at(reads->marks(0), std::string(1, static_cast<char>(byte | 1 << block % 8)),
                      static_cast<off_t>(block / 8)));
  }

  // The records since the last call: each path, with "?" if it is not certain and "^" if it is inherited.
  Lines news() {
    reads->record();
    const std::string text = must(read_file(log->path(), GiB));
    Lines lines;
    for (const auto line : split_lines(std::string_view(text).substr(std::exchange(seen, text.size())))) {
      const Json record = must(parse_json(line));
      lines.push_back(record["path"].get<std::string>() + (record.value("certain", true) ? "" : "?") +
                      (record.value("inherited", false) ? "^" : ""));
    }
    return lines;
  }

  TempFolder folder;
  std::unique_ptr<BoundaryLog> log = must(BoundaryLog::open(folder / "log", "box"));
  std::unique_ptr<ReadLog> reads;
  std::size_t seen = 0;
};

struct Source {
  Source() { must(make_directories(folder / "source/sub")); }

  std::unique_ptr<Workspace> pack() const {
    // A file that has only just changed would not be reused from the last disk.
    std::this_thread::sleep_for(std::chrono::milliseconds(12));
    const Home home{folder / "home", folder / "home/cache", folder / "home/run"};
    return must(Workspace::prepare({.mounts = {{folder / "source", "/w"}}}, home, "box"));
  }

  TempFolder folder;
};

// By the filesystem itself, and not by the table.
Range place_of(const Workspace& packed, const std::string& path) {
  const auto file = must(rootfs::ErofsReader(packed.disks()[0].file.get()).look_up(path)).value();
  return {file.data_offset, file.size};
}

std::vector<MountDisk> disk_ending_in(const std::string& table, std::uint64_t start, std::uint64_t end) {
  std::string bytes = std::string(4 * page_size, '\0') + table;
  bytes.resize(bytes.size() / page_size * page_size + 2 * page_size - 32);
  bytes.append("mayfly files 1\n\0", 16).append(bytes_of(start)).append(bytes_of(end));
  std::vector<MountDisk> disks;
  disks.push_back({must(make_memory_file("disk", bytes)), "/w"});
  return disks;
}

std::string entry(std::uint32_t first, std::uint32_t count, const std::string& path) {
  return std::string(bytes_of(std::array{first, count, static_cast<std::uint32_t>(path.size())})) + path;
}

TEST_CASE(
    "reads: each block belongs to the file whose data is there and to no other, also on a disk that was "
    "amended") {
  Source source;
  std::mt19937 random(31);
  std::set<std::string> files;
  for (int round = 0; round < 6; ++round) {
    for (int change = 0; change < 12; ++change) {
      const std::string path = fmt::format("{}f{}", random() % 2 == 0 ? "sub/" : "", random() % 12);
      const std::size_t size = std::array{0, 1, 100, 4096, 4097, 20'000}[random() % 6];
      must(write_file(source.folder / ("source/" + path), std::string(size, 'x')));
      if (size > 0) files.insert(path);
      if (size == 0) files.erase(path);
    }
    const auto packed = source.pack();
    std::map<std::uint64_t, Lines> owners;
    for (const auto& path : files) {
      const Range place = place_of(*packed, path);
      for (std::uint64_t at = place.start; at < place.end(); at += page_size)
        owners[at / page_size].push_back("/w/" + path);
    }
    for (std::uint64_t block = 0; block < must(size_of(packed->disks()[0].file.get())) / page_size; ++block) {
      Reader reader(packed->disks());
      reader.mark(block);
      CHECK(reader.news() == owners[block]);
      CHECK(owners[block].size() <= 1);
    }
    // The inodes, which a listing reads, share no block with any data.
    rootfs::ErofsReader disk(packed->disks()[0].file.get());
    for (const auto& path : files)
      CHECK(owners[must(disk.look_up(path))->nid * rootfs::erofs::slot_size / page_size].empty());
  }
}

TEST_CASE("reads: a file is logged once under each of its names, and a copy answers for its parent") {
  Source source;
  must(run_for_output(
      {"sh", "-c", "cd $0; seq 9999 >big; ln big sub/link; echo a >a; echo b >b", source.folder / "source"}));
  const auto packed = source.pack();
  const auto block_of = [&](const char* path) { return place_of(*packed, path).start / page_size; };
  Reader parent(packed->disks());
  parent.mark(block_of("a"));
  parent.reads->record(false);
  parent.mark(block_of("big") + 1);
  CHECK(parent.news() == Lines{"/w/a?", "/w/big", "/w/sub/link"});
  parent.mark(block_of("big"));
  for (int twice = 0; twice < 2; ++twice) parent.reads->record_unseen({"/given"});
  CHECK(parent.news() == Lines{"/given?"});

  const auto start_from = [&](std::optional<workspace::SavedReads> saved, bool is_copy) {
    Reader next(packed->disks());
    next.reads->restore(std::move(saved), is_copy);
    for (const char* path : {"big", "b"}) next.mark(block_of(path));
    return next.news();
  };
  CHECK(start_from(parent.reads->save(), true) ==
        Lines{"/given?^", "/w/big^", "/w/sub/link^", "/w/a?^", "/w/b"});
  CHECK(start_from(parent.reads->save(), false) == Lines{"/w/b"});
  CHECK(start_from(std::nullopt, true) == Lines{"/?^", "/w/b", "/w/big", "/w/sub/link"});
}

TEST_CASE("reads: a table of version 1 opens, and with a damaged one any file may have been read") {
  const auto news_of = [](const std::string& table, std::uint64_t extra = 0) {
    const auto disks = disk_ending_in(table, 4 * page_size, 4 * page_size + table.size() + extra);
    Reader reader(disks);
    reader.mark(3);
    return reader.news();
  };
  const std::string sample(
      "\2\0\0\0\1\0\0\0\1\0\0\0a"
      "\3\0\0\0\1\0\0\0\3\0\0\0d/b",
      28);
  CHECK(news_of(sample) == Lines{"/w/d/b"});
  std::string many;
  for (int count = 0; count < 40; ++count) many += entry(2, 1, std::string(9000, 'n'));
  CHECK(news_of(many + entry(3, 1, "last")) == Lines{"/w/last"});

  CHECK(news_of(sample, 1) == Lines{"/w/d/b", "/w/?"});
  CHECK(news_of(sample, GiB) == Lines{"/w/?"});
  CHECK(news_of(entry(2, 1, "a") + entry(1, 3, "overlaps")) == Lines{"/w/?"});
  CHECK(news_of(entry(3, UINT32_MAX, "past the end")) == Lines{"/w/?"});
  CHECK(news_of(entry(3, 1, std::string(200'000, 'n'))) == Lines{"/w/?"});
}

TEST_CASE("reads: past a limit, the files that came in other ways stand together") {
  const std::vector<MountDisk> none;
  Reader reader(none);
  for (int number = 0; number < 3000; ++number)
    reader.reads->record_unseen({fmt::format("/{:04000}", number)});
  const Lines logged = reader.news();
  CHECK(logged.back() == "/?");
  CHECK(logged.size() < 2500);
  CHECK(reader.reads->save().unseen.size() == 1);
}

TEST_CASE("reads: an update's files are found wherever its bytes are cut") {
  using Action = agent::UpdateStep::Action;
  const auto step = [](Action action, const char* path, const std::string& content = "") {
    return wire::encode(
               wire::encode(agent::UpdateStep{.action = action, .path = path, .size = content.size()})) +
           content;
  };
  const std::string update =
      step(Action::folder, "d") + step(Action::file, "d/a", step(Action::file, "decoy", "x")) +
      step(Action::file, "empty") + step(Action::file, "b", "b") + step(Action::end, "");
  for (std::size_t size = 1; size <= update.size(); ++size) {
    UpdateFiles files;
    Lines found;
    for (std::size_t at = 0; at < update.size(); at += size)
      std::ranges::move(must(files.feed(update.substr(at, size))), std::back_inserter(found));
    CHECK(found == Lines{"d/a", "b"});
  }
  CHECK(!UpdateFiles().feed(bytes_of(std::uint64_t{GiB})));
  CHECK(!UpdateFiles().feed(wire::encode(std::string("no step"))));
}

}  // namespace
}  // namespace mayfly

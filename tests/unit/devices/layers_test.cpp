// What Diff snapshots need of the devices: a record of their writes, and drives under layers.

#include <random>

#include "tests/unit/checks.h"
#include "tests/unit/devices/backings.h"
#include "tests/unit/devices/driver.h"

namespace mayfly::devices {
namespace {

std::string random_text(std::mt19937& random, std::size_t size) {
  std::string text(size, '\0');
  std::ranges::generate(text, [&] { return static_cast<char>(random()); });
  return text;
}

TEST_CASE("written pages: each page that a write touches is listed, across words and chunks") {
  WrittenPages pages;
  pages.add(page_size - 1, 2);
  pages.add(5 * page_size, 0);
  pages.add(60 * page_size, 8200 * page_size);
  pages.add(std::uint64_t{1} << 40, 1);
  CHECK(pages.ranges() ==
        Ranges{{0, 2 * page_size}, {60 * page_size, 8200 * page_size}, {std::uint64_t{1} << 40, page_size}});
  CHECK((pages.has(page_size) && !pages.has(2 * page_size) && !pages.has(std::uint64_t{1} << 39)));
  pages.clear();
  CHECK(pages.ranges().empty());
}

TEST_CASE(
    "written pages: a device notes the buffers that it fills and its ring, and none that it only reads") {
  Driver driver(std::make_unique<Block>(Block::Options{}, disk_of(std::string(4 * page_size, 'x'))));
  driver.start(0);
  const GuestAddress header = driver.place(block_header(VIRTIO_BLK_T_IN));
  constexpr std::uint64_t buffer = 100 * page_size;
  driver.submit_raw(0, {{header, 16, Descriptor::has_next, 1},
                        {GuestAddress{buffer}, 2 * page_size + 1, Descriptor::is_writable}});
  driver.settle();
  CHECK(driver.written().ranges() ==
        Ranges{{Driver::used_at(0) / page_size * page_size, page_size}, {buffer, 3 * page_size}});
}

TEST_CASE(
    "block: a drive under layers reads as one disk, whatever sectors are written, and no layer changes") {
  constexpr std::size_t size = 32 * page_size, sector = 512;
  for (unsigned seed = 0; seed < 8; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const std::array contents{random_text(random, size), random_text(random, size)};
    std::string expected(size, '\0');
    snapshot::Layers layers;
    for (const auto& content : contents) layers.files.push_back(disk_of(content).file);
    const std::array files{layers.files[0].get(), layers.files[1].get()};
    for (std::uint64_t page = random() % 2; page < 28; page += random() % 2) {
      const std::uint64_t count = 1 + random() % 4, file = random() % 2, offset = random() % 28 * page_size;
      layers.extents.push_back({page * page_size, count * page_size, file, offset});
      expected.replace(page * page_size, count * page_size, contents[file], offset, count * page_size);
      page += count;
    }
    auto made = std::make_unique<Block>(Block::Options{}, Disk{});
    Block& block = *made;
    Disk disk = disk_of(std::string(size, '\0'));
    disk.layers = std::move(layers);
    block.replace_disk(std::move(disk));
    Driver driver(std::move(made));
    driver.start();

    WrittenPages changed;
    for (int step = 0; step < 20; ++step) {
      const std::size_t first = random() % (size / sector - 20);
      const std::string bytes = random_text(random, (1 + random() % 20) * sector);
      REQUIRE(
          driver.request(0, {{block_header(VIRTIO_BLK_T_OUT, first)}, {bytes}, room(1)}).value().room[0] ==
          0);
      expected.replace(first * sector, bytes.size(), bytes);
      changed.add(first * sector, bytes.size());
      const std::size_t from = random() % 16 * sector;
      const auto read = driver.request(
          0, {{block_header(VIRTIO_BLK_T_IN, from / sector)}, room(1000), room(size - from - 1000), room(1)});
      REQUIRE(bool(read.value().room == expected.substr(from) + '\0'));
    }
    CHECK(block.changes().ranges() == changed.ranges());
    for (const std::size_t file : {0, 1})
      CHECK(bool(must(read_file(fmt::format("/proc/self/fd/{}", files[file]))) == contents[file]));
  }
}

}  // namespace
}  // namespace mayfly::devices

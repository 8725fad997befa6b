#include <unistd.h>

#include <random>

#include "lib/base/bytes.h"
#include "sandbox/checkpoint/layer_chain.h"
#include "tests/unit/checks.h"

namespace mayfly::checkpoint {
namespace {

// A guest's memory, and the layers that are saved of it.
struct Chain {
  explicit Chain(std::size_t pages) : memory(pages * page_size, '\0') {}

  void fill(std::size_t page, std::size_t count, char byte) {
    memory.replace(page * page_size, count * page_size, count * page_size, byte);
    changed.push_back({page * page_size, count * page_size});
  }

  // Returns the size of the new layer.
  Result<std::uint64_t> save(std::uint64_t room = UINT64_MAX) {
    const std::string name = std::to_string(++saves);
    const Fd delta = must(open_at(folder.get(), "delta", O_RDWR | O_CREAT | O_TRUNC));
    const Ranges ranges = join_ranges(std::exchange(changed, {}));
    for (const auto& [start, size] : ranges) must(write_all_at(delta.get(), {&memory[start], size}, start));
    const Fd output = must(open_at(folder.get(), name, O_RDWR | O_CREAT));
    layers = TRY(add_layer(folder.get(), layers, {delta.get(), ranges}, output.get(), name, room));
    return ::lseek(output.get(), 0, SEEK_END);
  }

  bool reads_back() const {
    const auto files = must(open_layers(folder.get(), layers));
    std::string read(memory.size(), '\0');
    for (std::uint64_t end = 0; const Extent& extent : layers.extents) {
      REQUIRE(std::exchange(end, extent.end()) <= extent.start);
      must(read_at(files.at(extent.file).get(), extent.offset, {&read[extent.start], extent.size}));
    }
    return read == memory;
  }

  TempFolder temporary;
  Fd folder = must(open_file(temporary.path(), O_RDONLY | O_DIRECTORY));
  std::string memory;
  Ranges changed;
  Layers layers;
  int saves = 0;
};

TEST_CASE("layers: a long chain has no wrong byte, and never more files than a request can carry") {
  std::mt19937 random(17);
  Chain chain(1024);
  std::size_t most_files = 0;
  for (int link = 0; link < 100; ++link) {
    CAPTURE(link);
    for (auto count = random() % 6; count > 0; --count)
      chain.fill(random() % 984, 1 + random() % 40,
                 static_cast<char>(random() % 3 == 0 ? 0 : 1 + random() % 255));
    must(chain.save());
    REQUIRE(chain.reads_back());
    most_files = std::max(most_files, chain.layers.files.size());
  }
  CHECK(most_files == max_layers);
}

TEST_CASE("layers: a layer is as large as the change, and zeros take no room") {
  Chain chain(1024);
  chain.fill(0, 1024, 'a');
  CHECK(must(chain.save()) == 1024 * page_size);
  chain.fill(500, 3, 'b');
  CHECK(must(chain.save()) == 3 * page_size);
  chain.fill(100, 600, '\0');
  CHECK(must(chain.save()) == 0);
  CHECK(chain.layers.files == std::vector<std::string>{"1"});
  CHECK(chain.reads_back());
  chain.fill(0, 3, 'c');
  CHECK(chain.save(2 * page_size).error().errnum == EDQUOT);
}

TEST_CASE("layers: however a guest scatters its writes, a copy has a bounded number of extents to map") {
  Ranges scattered;
  for (std::uint64_t index = 0; index < 3 * max_planned_extents; ++index)
    scattered.push_back({index * (index % 7 + 64 * index / 1000 + 64) * page_size, page_size});
  scattered = join_ranges(scattered);
  const Ranges planned = plan_layer({}, scattered);
  CHECK(planned.size() <= max_planned_extents);
  CHECK(without(in_place(scattered, 0), planned).empty());

  const Extents crowded = in_place(scattered, 0);
  CHECK(without(crowded, plan_layer(crowded, {{0, page_size}})).size() < max_planned_extents);
}

TEST_CASE("layers: a VMM's list of changes may name only whole pages of the memory and the scratch disk") {
  const auto parse = [](snapshot::Change change) { return Changes::parse(bytes_of(change), MiB, 2 * MiB); };
  CHECK(must(parse({0, {0, MiB}})).memory == Ranges{{0, MiB}});
  CHECK(must(parse({2, {MiB, MiB}})).disk == Ranges{{MiB, MiB}});
  for (const snapshot::Change change : {snapshot::Change{0, {MiB, page_size}},
                                        {2, {page_size, -page_size}},
                                        {0, {512, page_size}},
                                        {0, {0, 0}},
                                        {1, {0, page_size}}}) {
    CHECK(fails_with(parse(change), "malformed"));
  }
  CHECK(!Changes::parse("short", MiB, MiB));
}

}  // namespace
}  // namespace mayfly::checkpoint

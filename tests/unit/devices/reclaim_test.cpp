// What a guest gives back: discarded blocks, and reported pages.
#include <sys/stat.h>

#include "devices/balloon.h"
#include "lib/base/units.h"
#include "tests/unit/checks.h"
#include "tests/unit/devices/backings.h"
#include "tests/unit/devices/driver.h"

namespace mayfly::devices {
namespace {

struct Drive {
  explicit Drive(const Block::Options& options)
      : driver(std::make_unique<Block>(options, Disk{must(duplicate(disk.file.get())), disk.size})) {
    driver.start();
  }
  int discard(virtio_blk_discard_write_zeroes range, const std::string& more = "") {
    const std::string request = block_header(VIRTIO_BLK_T_DISCARD) + std::string(bytes_of(range)) + more;
    return driver.request(0, {{request}, room(1)}).value().room.back();
  }
  std::string content() const { return must(read_file(fmt::format("/proc/self/fd/{}", disk.file.get()))); }

  std::string original = std::string(4 * page_size, 'd');
  Disk disk = disk_of(original);
  Driver driver;
};

TEST_CASE("discard: the range becomes a hole, and nothing beside it changes") {
  Drive drive({.offers_discard = true});
  CHECK((drive.driver.offered_features() >> VIRTIO_BLK_F_DISCARD & 1) == 1);
  CHECK(drive.discard({8, 16}) == VIRTIO_BLK_S_OK);
  CHECK(drive.content() == drive.original.replace(page_size, 2 * page_size, 2 * page_size, '\0'));
  struct stat status {};
  ::fstat(drive.disk.file.get(), &status);
  CHECK(status.st_blocks == 16);
}

TEST_CASE("discard: a request that is not allowed, or not whole, changes nothing") {
  Drive drive({.offers_discard = true});
  CHECK(drive.discard({8, 25}) == VIRTIO_BLK_S_IOERR);
  CHECK(drive.discard({std::uint64_t{1} << 55, 8}) == VIRTIO_BLK_S_IOERR);
  CHECK(drive.discard({0, 8}, "x") == VIRTIO_BLK_S_IOERR);
  CHECK(drive.discard({0, 8, 1}) == VIRTIO_BLK_S_UNSUPP);
  CHECK(drive.content() == drive.original);
  for (const auto& options : {Block::Options{}, Block::Options{.read_only = true, .offers_discard = true}}) {
    Drive other(options);
    CHECK(other.discard({0, 8}) != VIRTIO_BLK_S_OK);
    CHECK(other.content() == other.original);
  }
}

TEST_CASE("balloon: whole reported pages are dropped before the notification returns, and are not dirty") {
  Driver driver(std::make_unique<Balloon>(true));
  driver.start();
  driver.settle();
  const std::span<char> ram = driver.ram();
  // This driver's RAM does not start on a page of the host's.
  const std::uint64_t start = MiB + -reinterpret_cast<std::uintptr_t>(ram.data()) % page_size;
  std::ranges::fill(ram.subspan(start - 1, 8 * page_size), 'x');
  constexpr std::uint16_t more = Descriptor::is_writable | Descriptor::has_next;
  driver.submit_raw(2, {{GuestAddress{start}, 2 * page_size + 1, more, 1},
                        {GuestAddress{start + 4 * page_size + 1}, page_size, Descriptor::is_writable}});
  CHECK(driver.word(Driver::used_at(2) + 2) == 1);
  CHECK(std::string_view(&ram[start - 1], 8 * page_size) ==
        "x" + std::string(2 * page_size, '\0') + std::string(6 * page_size - 1, 'x'));
  CHECK(!driver.written().has(start));
}

}  // namespace
}  // namespace mayfly::devices

#include <sys/syscall.h>
#include <unistd.h>

#include <thread>

#include "lib/base/units.h"
#include "tests/unit/checks.h"
#include "tests/unit/devices/backings.h"
#include "tests/unit/devices/driver.h"

namespace mayfly::devices {
namespace {

constexpr std::uint32_t in = VIRTIO_BLK_T_IN, out = VIRTIO_BLK_T_OUT;
constexpr int ok = VIRTIO_BLK_S_OK, io_error = VIRTIO_BLK_S_IOERR;

std::string sector(char fill) { return std::string(512, fill); }

// Three sectors and a part of one.
const std::string& original() {
  static const std::string content = sector('a') + sector('b') + sector('c') + "tail";
  return content;
}

struct Guest {
  explicit Guest(bool read_only = false, Duration wait = {}) : space_timeout(wait), driver(make(read_only)) {
    driver.start();
  }

  std::unique_ptr<Block> make(bool read_only = false) {
    auto made = std::make_unique<Block>(
        Block::Options{"scratch", read_only, true, space_timeout,
                       [this](const std::string&, int errnum) { failures.push_back(errnum); }},
        Disk{must(duplicate(disk.file.get())), disk.size});
    block = made.get();
    return made;
  }
  int status(const std::vector<Piece>& pieces) { return driver.request(0, pieces).value().room.back(); }
  std::string content() const { return must(read_file(fmt::format("/proc/self/fd/{}", disk.file.get()))); }

  Disk disk = disk_of(original());
  Duration space_timeout;
  std::vector<int> failures;
  Block* block = nullptr;
  Driver driver;
};

TEST_CASE("block: a request may be split anywhere, directly or indirectly") {
  Guest guest;
  CHECK(guest.driver.config(0, 8) == bytes_of(std::uint64_t{3}));
  for (const std::size_t at : {0, 1, 15, 16, 17, 511, 512, 513}) {
    CAPTURE(at);
    const std::string data = sector(static_cast<char>(at));
    auto write = split_at({block_header(out, 2) + data}, at);
    write.push_back(room(1));
    CHECK(guest.driver.request(0, write, at % 2 == 0).value().written() == std::string(1, ok));

    auto read = split_at(room(1025), 1025 - at);
    read.insert(read.begin(), {block_header(in, 1)});
    CHECK(guest.driver.request(0, read, at % 2 != 0).value().written() == sector('b') + data + '\0');
  }
  CHECK(guest.driver.transport().counters().sent_bytes == 8 * 512);
}

TEST_CASE("block: each page of which the guest gets any part is marked, and no other") {
  Guest guest;
  const Fd marks = must(make_memory_file("marks", std::string(3, '\0')));
  Disk disk = disk_of(std::string(16 * page_size, 'x'));
  disk.read_marks = must(snapshot::Mapping::shared(marks.get(), 3));
  guest.driver.transport().reconfigure([&] { guest.block->replace_disk(std::move(disk)); });
  CHECK(guest.status({{block_header(in, 8 + 7)}, room(513)}) == ok);
  CHECK(guest.status({{block_header(in, 7 * 8 + 7)}, room(1025)}) == ok);
  CHECK(guest.status({{block_header(out, 3 * 8)}, {sector('y')}, room(1)}) == ok);
  CHECK(guest.status({{block_header(in, 15 * 8 + 7)}, room(1025)}) == io_error);
  CHECK(must(read_to_end(marks.get(), 9)) == std::string("\x82\x01\x00", 3));
}

TEST_CASE("block: a bad request fails alone, and changes nothing") {
  Guest guest;
  const Piece data{sector('x')};
  const std::vector<std::vector<Piece>> requests = {
      {{block_header(out, 3)}, data, room(1)},
      {{block_header(out, 2)}, data, data, room(1)},
      {{block_header(out, UINT64_MAX)}, data, room(1)},
      {{block_header(out, std::uint64_t{1} << 55)}, data, room(1)},  // its offset wraps to 0
      {{block_header(out)}, {"not a sector"}, room(1)},
      {{block_header(out)}, room(512), room(1)},
      {{block_header(in)}, data, room(1)},
      {{block_header(in, 3)}, room(512), room(1)},
      {{block_header(in)}, room(511), room(1)},
      {{block_header(in).substr(1)}, room(1)},
      {{block_header(VIRTIO_BLK_T_GET_ID)}, room(19), room(1)},
      {room(1)},
  };
  for (const auto& request : requests) CHECK(guest.status(request) == io_error);
  CHECK(guest.status({{block_header(VIRTIO_BLK_T_DISCARD)}, room(1)}) == VIRTIO_BLK_S_UNSUPP);
  CHECK(guest.driver.transport().counters().failures == requests.size() + 1);
  CHECK(guest.content() == original());
  CHECK(guest.status({{block_header(VIRTIO_BLK_T_FLUSH)}, room(1)}) == ok);
  CHECK(guest.driver.request(0, {{block_header(VIRTIO_BLK_T_GET_ID)}, room(21)}).value().written() ==
        "scratch" + std::string(14, '\0'));
}

TEST_CASE("block: a request with no room for its status is not carried out") {
  Guest guest;
  CHECK_FALSE(guest.driver.request(0, {{block_header(out)}, {sector('x')}, room(0)}));
  CHECK(guest.driver.needs_reset());
  CHECK(guest.content() == original());
}

TEST_CASE("block: a read-only drive refuses writes, even to a driver that ignores the flag") {
  Guest guest(true);
  CHECK((guest.driver.offered_features() & 1 << VIRTIO_BLK_F_RO) != 0);
  guest.driver.start(0);
  CHECK(guest.status({{block_header(out)}, {sector('x')}, room(1)}) == io_error);
  CHECK(guest.status({{block_header(in)}, room(513)}) == ok);
  CHECK(guest.content() == original());
}

TEST_CASE("block: the host's errors reach the guest as I/O errors") {
  Guest guest;
  REQUIRE(::ftruncate(guest.disk.file.get(), 100) == 0);
  CHECK(guest.status({{block_header(in)}, room(513)}) == io_error);
  guest.block->replace_disk({must(open_file("/dev/full", O_RDWR)), 512});
  CHECK(guest.status({{block_header(out)}, {sector('x')}, room(1)}) == io_error);
  CHECK(guest.status({{block_header(VIRTIO_BLK_T_FLUSH)}, room(1)}) == io_error);
}

TEST_CASE("block: the owner hears of the host's first error, and of none of the guest's") {
  Guest guest;
  CHECK(guest.status({{block_header(out, 99)}, {sector('x')}, room(1)}) == io_error);
  CHECK(guest.failures.empty());
  int expected = ENOSPC;
  SUBCASE("a write") {
    guest.block->replace_disk({must(open_file("/dev/full", O_RDWR)), 512});
    for (int i = 0; i < 2; ++i) guest.status({{block_header(out)}, {sector('x')}, room(1)});
  }
  SUBCASE("a read") {
    REQUIRE(::ftruncate(guest.disk.file.get(), 100) == 0);
    guest.status({{block_header(in)}, room(513)});
    expected = EIO;
  }
  SUBCASE("a flush") {
    guest.block->replace_disk({must(open_file("/dev/full", O_RDWR)), 512});
    guest.status({{block_header(VIRTIO_BLK_T_FLUSH)}, room(1)});
    expected = EINVAL;
  }
  CHECK(guest.failures == std::vector{expected});
}

TEST_CASE("block: a write waits for room on the host, and then goes on") {
  Guest guest(false, std::chrono::minutes(1));
  Fd full = must(open_file("/dev/full", O_RDWR));
  const int number = full.get();
  guest.block->replace_disk({std::move(full), 512});
  // Room is made only once this thread is asleep, which shows that its write has been refused.
  const std::string system_call = fmt::format("/proc/self/task/{}/syscall", ::gettid());
  const std::jthread cleaner([&](const std::stop_token& stop) {
    while (!stop.stop_requested() &&
           !read_file(system_call).value_or("").starts_with(fmt::format("{} ", SYS_futex)))
      std::this_thread::yield();
    ::dup2(guest.disk.file.get(), number);
  });
  CHECK(guest.status({{block_header(out)}, {sector('x')}, room(1)}) == ok);
  CHECK((guest.failures.empty() && guest.content().starts_with(sector('x'))));
}

TEST_CASE("block: a new disk is announced, when it is swapped in and when a clone has it") {
  Guest guest;
  const VirtioState state = guest.driver.transport().save();
  guest.driver.transport().reconfigure([&] { guest.block->replace_disk({}); });
  CHECK(guest.driver.take_interrupt() == VIRTIO_MMIO_INT_CONFIG);
  CHECK(guest.driver.read(VIRTIO_MMIO_CONFIG_GENERATION) == 1);
  CHECK(guest.driver.config(0, 8) == bytes_of(std::uint64_t{0}));

  must(guest.driver.restore(guest.make(), state));
  CHECK(guest.driver.take_interrupt() == 0);
  guest.disk = disk_of(sector('n'));
  must(guest.driver.restore(guest.make(), state));
  CHECK(guest.driver.take_interrupt() == VIRTIO_MMIO_INT_CONFIG);
  CHECK(guest.driver.request(0, {{block_header(in)}, room(513)}).value().written() == sector('n') + '\0');
}

TEST_CASE("block: a busy drive gives its thread up after a few MiB, and goes on unasked") {
  Guest guest;
  guest.block->replace_disk(disk_of(std::string(MiB, 'x')));
  const GuestAddress header = guest.driver.place(block_header(in));
  for (int count = 0; count < 20; ++count) {
    guest.driver.submit_raw(
        0, {{header, 16, Descriptor::has_next, 1}, {GuestAddress{MiB}, MiB + 1, Descriptor::is_writable}});
  }
  guest.driver.settle(1);
  CHECK(guest.driver.word(Driver::used_at(0) + 2) == 4);
  CHECK(guest.driver.is_idle());
  CHECK(guest.driver.word(Driver::used_at(0) + 2) == 20);
}

}  // namespace
}  // namespace mayfly::devices

#include "rootfs/stream.h"

#include <unistd.h>

#include <memory>

#include "lib/base/fd.h"
#include "lib/base/units.h"

namespace mayfly::rootfs {

Stream read_pipe(int fd) {
  return [fd](std::span<char> buffer) { return read_some(fd, buffer); };
}

Stream read_range(int fd, std::uint64_t offset, std::uint64_t size) {
  return [fd, offset, size](std::span<char> buffer) mutable -> Result<std::size_t> {
    const std::size_t wanted = std::min(size, buffer.size());
    if (wanted == 0) return 0;
    const auto count =
        TRY(check(::pread(fd, buffer.data(), wanted, static_cast<off_t>(offset)), "cannot read"));
    if (count == 0) return fail("the file is cut short");
    offset += count;
    size -= count;
    return count;
  };
}

Stream observe(Stream stream, std::function<Result<>(std::string_view)> observer) {
  return [stream = std::move(stream),
          observer = std::move(observer)](std::span<char> buffer) -> Result<std::size_t> {
    const std::size_t count = TRY(stream(buffer));
    TRY(observer({buffer.data(), count}));
    return count;
  };
}

Stream hashed(Stream stream, Sha256& hash) {
  return observe(std::move(stream), [&hash](std::string_view bytes) -> Result<> {
    hash.update(bytes);
    return {};
  });
}

Result<std::size_t> read_fully(const Stream& stream, std::span<char> buffer) {
  std::size_t filled = 0;
  while (filled < buffer.size()) {
    const std::size_t count = TRY(stream(buffer.subspan(filled)));
    if (count == 0) break;
    filled += count;
  }
  return filled;
}

Result<> read_exactly(const Stream& stream, std::span<char> buffer) {
  if (TRY(read_fully(stream, buffer)) < buffer.size()) return fail("the stream ended early");
  return {};
}

Result<> drain(const Stream& stream) {
  const auto buffer = std::make_unique_for_overwrite<char[]>(stream_chunk);
  for (;;) {
    if (TRY(stream({buffer.get(), stream_chunk})) == 0) return {};
  }
}

Result<> Budget::spend(std::uint64_t bytes) {
  if (bytes > limit_ - spent_) {
    return with_hint(fail("the image's data comes to more than {}", format_size(limit_)),
                     fmt::format("if it really is that large, raise {}", option_));
  }
  spent_ += bytes;
  return {};
}

Stream bounded(Stream stream, Budget& budget) {
  return observe(std::move(stream), [&budget](std::string_view bytes) { return budget.spend(bytes.size()); });
}

Stream shared(const Stream& stream) {
  return [&stream](std::span<char> buffer) { return stream(buffer); };
}

Progress::Progress(std::string step, std::uint64_t total, bool quiet)
    : step_(std::move(step)), total_(total), live_(!quiet && ::isatty(STDERR_FILENO) == 1) {
  if (quiet || live_) return;
  const std::string size = total == 0 ? "" : ": " + format_size(total);
  (void)write_all(STDERR_FILENO, fmt::format("{}{}\n", step_, size));
}

Progress::~Progress() {
  if (!live_) return;
  draw();
  (void)write_all(STDERR_FILENO, "\n");
}

Stream Progress::track(Stream stream) {
  return observe(std::move(stream), [this](std::string_view bytes) -> Result<> {
    done_ += bytes.size();
    if (live_ && Clock::now() >= next_draw_) draw();
    return {};
  });
}

void Progress::draw() {
  const std::string of_total = total_ == 0 ? "" : " of " + format_size(total_);
  (void)write_all(STDERR_FILENO, fmt::format("\r{}: {}{}\x1b[K", step_, format_size(done_), of_total));
  next_draw_ = after(Duration(100));
}

}  // namespace mayfly::rootfs

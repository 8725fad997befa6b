// Streams of bytes that are read once, from front to back, and the stages that they pass through.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "lib/base/deadline.h"
#include "lib/base/result.h"
#include "lib/base/sha256.h"

namespace mayfly::rootfs {

// Reads some bytes; 0 means the end.
using Stream = std::function<Result<std::size_t>(std::span<char> buffer)>;

inline constexpr std::size_t stream_chunk = std::size_t{128} << 10;

// The descriptor must outlive the stream.
Stream read_pipe(int fd);
Stream read_range(int fd, std::uint64_t offset, std::uint64_t size);

// Shows the observer each chunk that passes. If it fails, so does the stream.
Stream observe(Stream stream, std::function<Result<>(std::string_view)> observer);
Stream hashed(Stream stream, Sha256& hash);

// Reads until the buffer is full or the stream ends.
Result<std::size_t> read_fully(const Stream& stream, std::span<char> buffer);
Result<> read_exactly(const Stream& stream, std::span<char> buffer);
Result<> drain(const Stream& stream);

// A bound on the bytes that an input may expand to.
class Budget {
 public:
  // `option` is the one that raises the limit.
  explicit Budget(std::uint64_t limit, const char* option = "--max-bytes") : limit_(limit), option_(option) {}
  Result<> spend(std::uint64_t bytes);
  std::uint64_t spent() const { return spent_; }

 private:
  std::uint64_t limit_;
  const char* option_;
  std::uint64_t spent_ = 0;
};

// Fails once the bytes that pass exceed the budget, which stops a decompression bomb.
Stream bounded(Stream stream, Budget& budget);

// A copy of a Stream has a position of its own. This refers to the original, so two readers can take turns.
Stream shared(const Stream& stream);

// Shows one step's progress on stderr: a line that counts up on a terminal, and a plain line elsewhere.
class Progress {
 public:
  // `total` is 0 if it is not known.
  Progress(std::string step, std::uint64_t total, bool quiet);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  // Counts the bytes that pass. The stream must not outlive this.
  Stream track(Stream stream);

 private:
  void draw();

  std::string step_;
  std::uint64_t total_;
  std::uint64_t done_ = 0;
  bool live_;
  Deadline next_draw_;
};

}  // namespace mayfly::rootfs

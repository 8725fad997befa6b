// A libarchive reader that takes its bytes from a Stream, and keeps that stream's errors whole.
#pragma once

#include <archive.h>

#include <optional>
#include <vector>

#include "rootfs/stream.h"

namespace mayfly::rootfs {

class ArchiveInput {
 public:
  ArchiveInput(Stream stream, std::size_t chunk) : stream_(std::move(stream)), buffer_(chunk) {}
  ArchiveInput(const ArchiveInput&) = delete;
  ArchiveInput& operator=(const ArchiveInput&) = delete;
  ~ArchiveInput() { archive_read_free(archive_); }

  archive* get() const { return archive_; }

  // Moves the stream on by at most the bytes asked for, and returns how many.
  using Skipper = std::function<std::uint64_t(std::uint64_t bytes)>;
  void allow_skipping(Skipper skipper) { skipper_ = std::move(skipper); }

  // Call it once the formats and filters are chosen.
  bool open() { return archive_read_open2(archive_, this, nullptr, read, skip, nullptr) == ARCHIVE_OK; }

  std::string_view message() const {
    const char* text = archive_error_string(archive_);
    return text == nullptr ? "it is cut short" : text;
  }

  // Why the last call failed: the stream's own error, or else `what` and libarchive's.
  Failure failure(std::string_view what) const {
    return error_ ? Failure(*error_) : fail("{}: {}", what, message());
  }

 private:
  static la_ssize_t read(archive*, void* context, const void** bytes) {
    auto& self = *static_cast<ArchiveInput*>(context);
    const auto count = self.stream_(self.buffer_);
    *bytes = self.buffer_.data();
    if (count) return static_cast<la_ssize_t>(*count);
    self.error_ = count.error();
    return ARCHIVE_FATAL;
  }

  static la_int64_t skip(archive*, void* context, la_int64_t bytes) {
    const Skipper& skipper = static_cast<ArchiveInput*>(context)->skipper_;
    return skipper ? static_cast<la_int64_t>(skipper(bytes)) : 0;
  }

  Stream stream_;
  Skipper skipper_;
  std::vector<char> buffer_;
  std::optional<Error> error_;
  archive* archive_ = archive_read_new();
};

}  // namespace mayfly::rootfs

#include "rootfs/sparse_output.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "lib/base/fd.h"
#include "lib/base/units.h"

namespace mayfly::rootfs {
namespace {

constexpr std::size_t block_size = 4096;
constexpr std::array<char, block_size> zeros{};

std::string_view zero_bytes(std::uint64_t size) { return {zeros.data(), std::min(size, zeros.size())}; }

// The length of the leading blocks that are all zero, or that are not.
std::size_t run_length(std::string_view bytes, bool zero) {
  std::size_t length = 0;
  while (length < bytes.size()) {
    const std::string_view block = bytes.substr(length, block_size);
    if ((block == zero_bytes(block.size())) != zero) break;
    length += block.size();
  }
  return length;
}

}  // namespace

SparseOutput::SparseOutput(int file) : file_(file), window_(512 * KiB) {}

Result<std::span<char>> SparseOutput::buffer_at(std::uint64_t offset, std::uint64_t size) {
  if (offset >= start_ + window_.size()) {
    TRY(flush());
    start_ = offset - offset % block_size;
  }
  const std::size_t at = offset - start_;
  const auto buffer = std::span(window_).subspan(at, std::min(size, window_.size() - at));
  used_ = std::max(used_, at + buffer.size());
  return buffer;
}

Result<> SparseOutput::write_at(std::uint64_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    std::size_t count = 0;
    if (offset < start_) {
      count = std::min(bytes.size(), start_ - offset);
      TRY(write_all_at(file_, bytes.substr(0, count), offset));
    } else {
      const auto buffer = TRY(buffer_at(offset, bytes.size()));
      count = bytes.copy(buffer.data(), buffer.size());
    }
    bytes.remove_prefix(count);
    offset += count;
  }
  return {};
}

Result<> SparseOutput::finish(std::uint64_t size) {
  TRY(flush());
  TRY(check(::ftruncate(file_, static_cast<off_t>(size)), "cannot make a disk of {}", format_size(size)));
  return {};
}

Result<> SparseOutput::erase(std::uint64_t offset, std::uint64_t size) const {
  if (size >= block_size && ::fallocate(file_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                                        static_cast<off_t>(offset), static_cast<off_t>(size)) == 0) {
    return {};
  }
  for (std::uint64_t done = 0; done < size; done += block_size) {
    TRY(write_all_at(file_, zero_bytes(size - done), offset + done));
  }
  return {};
}

Result<> SparseOutput::flush() {
  const std::string_view bytes(window_.data(), used_);
  for (std::size_t at = 0; at < bytes.size();) {
    at += run_length(bytes.substr(at), true);
    const std::size_t length = run_length(bytes.substr(at), false);
    TRY(write_all_at(file_, bytes.substr(at, length), start_ + at));
    at += length;
  }
  std::fill_n(window_.begin(), std::exchange(used_, 0), 0);
  return {};
}

}  // namespace mayfly::rootfs

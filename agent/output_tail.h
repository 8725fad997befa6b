// The latest bytes of a command's output, with the stream that each came from.
#pragma once

#include "agent/session_protocol.h"

namespace mayfly::agent {

class OutputTail {
 public:
  struct Chunk {
    std::uint64_t offset = 0;
    bool is_error = false;
    std::string bytes;
  };

  explicit OutputTail(std::size_t capacity = kept_output_size) : capacity_(capacity) {}

  void add(bool is_error, std::string_view bytes);

  // Frees the bytes. Offsets go on from where they were.
  void forget();

  // Bytes of one stream from `offset` on, or from the oldest that are kept if that is later. Empty at the
  // end.
  Chunk read(std::uint64_t offset, std::size_t most) const;

  std::uint64_t end() const { return end_; }
  std::size_t size() const { return ring_.size(); }

 private:
  std::size_t place_of(std::uint64_t offset) const { return (offset - origin_) % capacity_; }

  std::size_t capacity_;
  std::uint64_t origin_ = 0;  // the offset that was first stored at place 0
  std::uint64_t end_ = 0;
  std::string ring_;  // it grows to the capacity, and then wraps
  std::vector<bool> is_error_;
};

}  // namespace mayfly::agent

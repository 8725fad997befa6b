// Whole lines from a stream that arrives in chunks.
#pragma once

#include <string>
#include <string_view>

#include "lib/base/result.h"

namespace mayfly {

class LineSplitter {
 public:
  explicit LineSplitter(std::size_t max_line) : max_line_(max_line) {}

  // Calls `take` with each finished line, without its LF, until that fails. A line past the limit is
  // dropped, and fails with EFBIG once the rest of these bytes have been taken.
  template <typename Take>
  Result<> feed(std::string_view bytes, Take take) {
    Result<> status;
    while (!bytes.empty()) {
      const std::string_view chunk = bytes.substr(0, bytes.find('\n'));
      if (!dropping_ && chunk.size() > max_line_ - line_.size()) {
        status =
            Failure(Error{.message = fmt::format("a line is over {} bytes", max_line_), .errnum = EFBIG});
        dropping_ = true;
        line_.clear();
      }
      if (!dropping_) line_ += chunk;
      if (chunk.size() == bytes.size()) break;
      bytes.remove_prefix(chunk.size() + 1);
      if (!std::exchange(dropping_, false)) TRY(take(std::exchange(line_, {})));
    }
    return status;
  }

 private:
  std::size_t max_line_;
  std::string line_;
  bool dropping_ = false;
};

}  // namespace mayfly

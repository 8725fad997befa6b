// The encodings of an upload, undone a chunk at a time.
#pragma once

#include <optional>
#include <string>

#include "lib/base/fd.h"

namespace mayfly::gateway::e2b {

NextBytes gunzip(NextBytes next);

// multipart/form-data (RFC 7578).
class FormReader {
 public:
  static Result<FormReader> open(std::string_view content_type, NextBytes next);

  // Goes on to the next part, and returns its file's name. Nothing after the last.
  Result<std::optional<std::string>> next_file();

  // The next chunk of that part; empty at its end.
  Result<std::string> read();

 private:
  Result<> fill();

  NextBytes next_;
  std::string delimiter_;
  std::string pending_ = "\r\n";  // the first delimiter has no line before it
};

}  // namespace mayfly::gateway::e2b

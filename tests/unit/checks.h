// What unit tests share: unwrapping results, and a folder to work in.
#pragma once

#include <doctest/doctest.h>

#include <cstdlib>
#include <ostream>
#include <string>

#include "lib/base/files.h"
#include "lib/base/result.h"

namespace mayfly {

// The value; or fails the test with the error's message.
template <typename T>
T must(Result<T> result) {
  if (!result) FAIL(result.error().message);
  return take_value(std::move(result));
}

// Whether it failed, with a message that holds these words.
template <typename T>
bool fails_with(const Result<T>& result, std::string_view words) {
  if (result) return false;
  const bool found = result.error().message.find(words) != std::string::npos;
  if (!found) MESSAGE(result.error().message);
  return found;
}

class TempFolder {
 public:
  TempFolder() { REQUIRE(::mkdtemp(path_.data()) != nullptr); }
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder() { (void)remove_tree(path_); }

  const std::string& path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

 private:
  std::string path_ = "/tmp/mayfly-test-XXXXXX";
};

}  // namespace mayfly

// Where a snapshot's file is written. It never overwrites one, since running clones may map it.
#pragma once

#include <string>

#include "lib/base/fd.h"

namespace mayfly::snapshot {

class OutputFile {
 public:
  // Written beside `path`, which it replaces in one step. The draft is removed unless published.
  static Result<OutputFile> draft(const std::string& path);

  // An empty file that its owner will flush and publish.
  explicit OutputFile(Fd file) : file_(std::move(file)) {}

  OutputFile(OutputFile&& other) noexcept = default;
  OutputFile& operator=(OutputFile&&) = delete;
  ~OutputFile();

  int get() const { return file_.get(); }
  Result<> flush() const;
  Result<> publish();

 private:
  Fd file_;
  std::string path_;
  std::string draft_path_;
};

}  // namespace mayfly::snapshot

#include "snapshot/output_file.h"

#include <unistd.h>

#include <cstdio>

#include "lib/base/files.h"
#include "lib/base/random.h"

namespace mayfly::snapshot {

Result<OutputFile> OutputFile::draft(const std::string& path) {
  std::string draft_path = fmt::format("{}/.draft-{}", parent_path(path), random_hex(8));
  OutputFile output(
      TRY(own(::openat(AT_FDCWD, draft_path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600),
              "cannot create {}", path)));
  output.path_ = path;
  output.draft_path_ = std::move(draft_path);
  return output;
}

OutputFile::~OutputFile() {
  if (file_ && !draft_path_.empty()) ::unlink(draft_path_.c_str());
}

Result<> OutputFile::flush() const {
  if (!draft_path_.empty()) TRY(check(::fdatasync(file_.get()), "cannot flush {}", path_));
  return {};
}

Result<> OutputFile::publish() {
  if (!draft_path_.empty())
    TRY(check(::rename(draft_path_.c_str(), path_.c_str()), "cannot replace {}", path_));
  draft_path_.clear();
  return {};
}

}  // namespace mayfly::snapshot

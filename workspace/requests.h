// What a caller may ask of a working set while its sandbox lives, and what it gets.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "lib/base/fd.h"
#include "lib/base/json.h"

namespace mayfly {

// Bytes that wait in the state folder for as long as this object lives. They are whole before anyone reads
// them, so a failure is a refusal and never a stream that is cut short.
struct Spool {
  Result<> read(const TakeBytes& take) const;

  std::shared_ptr<void> folder;
  Fd file;
  std::vector<std::string> notes;  // lines for stderr, not yet escaped
};

struct DiffRequest {
  std::vector<std::string> paths;  // in the guest, or as the patch names them; none for all
  bool escapes = false;            // shows text that is not safe to print escaped, and not as a binary file
  bool lists_only = false;         // in place of a patch: a line of JSON for each file
  bool since_start = false;        // compares with the mounts as they were packed, and not with the source
};

struct RefreshRequest {
  bool resets_git = false;  // HEAD, the index and the host's refs become the host's, whatever the task did
  bool tells_of_conflicts = true;
};

inline constexpr std::string_view reset_git_advice =
    "--reset-git gives the guest the host's HEAD, branches and index, and keeps the task's files";

struct RefreshReport {
  // As the API answers.
  Json describe() const;

  bool has_conflicts = false;
  std::uint64_t changed = 0;  // entries in the guest
  std::vector<std::string> notes;
  bool has_deferred = false;  // git was at work in a repository of a live mount, which is left for later
};

struct ArchiveRequest {
  std::string path;  // absolute
  std::vector<std::string> exclude;
  std::vector<std::string> include;
};

struct Upload {
  Spool update;
  std::vector<std::pair<std::string, std::string>> files;  // each a guest path and the hash of its content
};

}  // namespace mayfly

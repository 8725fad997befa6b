// A patch in git's format, written by the host's git, that is safe to print on a terminal.
#pragma once

#include <array>

#include "writeback/git/scratch.h"

namespace mayfly::writeback {

// Git holds both versions of a file in memory, and all of them take room in the state folder.
inline constexpr std::uint64_t max_patch_file_bytes = 128 * MiB;
inline constexpr std::uint64_t max_patch_bytes = 512 * MiB;
inline constexpr std::size_t max_patch_files = 100'000;

struct FileVersion {
  mode_t mode = 0;      // with the type
  std::string content;  // or a symlink's target
};

class Patch {
 public:
  // With `escapes`, text that is not safe to print is shown escaped, so the patch will not apply.
  static Result<Patch> begin(const Staging& staging, bool escapes);

  // Returns whether a text goes in as a binary file, because it is not safe to print.
  Result<bool> add(const std::string& path, const std::optional<FileVersion>& before,
                   const std::optional<FileVersion>& after);

  Result<> write_to(int output);

 private:
  // The lines that make git's trees of the files before and after.
  using Trees = std::array<std::string, 2>;

  Result<> add_version(const std::string& path, const FileVersion& version, std::string& tree);

  const Staging* staging_ = nullptr;
  bool escapes_ = false;
  Fd commands_;  // for git-fast-import(1)
  std::size_t blobs_ = 0;
  Trees plain_;
  Trees encoded_;
};

}  // namespace mayfly::writeback

// One walk over a mount that reads no file: what to pack, and whether a cached disk still holds it.
#pragma once

#include <string>
#include <vector>

#include "sandbox/workspace/filter.h"
#include "sandbox/workspace/manifest.h"
#include "sandbox/workspace/mounts.h"

namespace mayfly::workspace {

inline constexpr std::size_t max_mount_entries = 1'000'000;

// The entries that need more than copying.
enum class GitRole : std::uint8_t { none, folder, pointer, back_pointer, config, index, log };

struct SurveyEntry {
  std::string path;
  mode_t mode = 0;
  timespec mtime{};
  GitRole role = GitRole::none;
  bool included = false;
};

struct Survey {
  std::vector<SurveyEntry> entries;  // a folder comes before what is in it
  std::map<std::string, Withheld, std::less<>> withheld;
  bool has_git = false;

  // Changes with any entry's name, inode, size, mode or times. Nothing can set a ctime back.
  std::string digest;

  // Until then a write might leave an entry's times as they are, and so the digest too.
  std::chrono::system_clock::time_point settled_at;
};

Result<Survey> survey_mount(const Mount& mount, int root, const Filter& filter);

}  // namespace mayfly::workspace

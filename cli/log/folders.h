// Folds a list of files into a few lines, by folder.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace mayfly::cli {

struct LoggedFile {
  std::string path;
  std::string kind;  // what a folder's line counts it under, such as "added"; may be empty
  std::uint64_t size = 0;
  std::string line;  // shown if the file is not folded
};

// At most `room` lines, which account for every file. Folders nearer the top are unfolded first.
std::vector<std::string> fold_files(std::vector<LoggedFile> files, std::size_t room);

}  // namespace mayfly::cli

#include "cli/log/folders.h"

#include <algorithm>
#include <deque>
#include <map>
#include <span>

#include "lib/base/text.h"
#include "lib/base/units.h"

namespace mayfly::cli {
namespace {

// Sorted by folder, so a folder's own files come first, and then each subfolder's together.
using Files = std::span<const LoggedFile>;

// With its last slash.
std::string_view folder_of(const LoggedFile& file) {
  return std::string_view(file.path).substr(0, file.path.rfind('/') + 1);
}

std::string_view common_folder(Files files) {
  const std::string_view first = folder_of(files.front());
  const std::string_view shared(first.begin(), std::ranges::mismatch(first, folder_of(files.back())).in1);
  return shared.substr(0, shared.rfind('/') + 1);
}

// One level down: a folder's own files as one part and each subfolder as another, or else each file.
std::vector<Files> parts_of(Files files) {
  const std::size_t depth = common_folder(files).size();
  const bool is_flat = folder_of(files.back()).size() == depth;
  const auto branch = [&](const LoggedFile& file) {
    return folder_of(file).substr(0, std::max(folder_of(file).find('/', depth) + 1, depth));
  };
  std::vector<Files> parts;
  while (!files.empty()) {
    std::size_t count = 1;
    while (!is_flat && count < files.size() && branch(files[count]) == branch(files[0])) ++count;
    parts.push_back(files.first(count));
    files = files.subspan(count);
  }
  return parts;
}

std::string line_for(Files files) {
  if (files.size() == 1) return files[0].line;
  std::map<std::string_view, std::size_t> kinds;
  std::uint64_t size = 0;
  for (const LoggedFile& file : files) {
    ++kinds[file.kind];
    size += file.size;
  }
  std::vector<std::string> counts;
  counts.reserve(kinds.size() + 1);
  for (const auto& [kind, count] : kinds)
    counts.push_back(fmt::format("{} {}", count, kind.empty() ? "files" : kind));
  if (size > 0) counts.push_back(format_size(size));
  return fmt::format("{}…  {}", common_folder(files), join(counts, ", "));
}

}  // namespace

std::vector<std::string> fold_files(std::vector<LoggedFile> files, std::size_t room) {
  if (files.empty()) return {};
  std::ranges::stable_sort(files, {}, folder_of);
  std::deque<Files> open{files};
  std::vector<Files> settled;
  for (; !open.empty(); open.pop_front()) {
    const std::vector<Files> parts = parts_of(open.front());
    if (parts.size() > 1 && settled.size() + open.size() - 1 + parts.size() <= room) {
      open.insert(open.end(), parts.begin(), parts.end());
    } else {
      settled.push_back(open.front());
    }
  }
  std::ranges::sort(settled, {}, &Files::data);
  std::vector<std::string> lines(settled.size());
  std::ranges::transform(settled, lines.begin(), line_for);
  return lines;
}

}  // namespace mayfly::cli

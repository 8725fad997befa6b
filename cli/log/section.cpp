#include "cli/log/section.h"

#include <algorithm>
#include <ranges>
#include <span>

#include "lib/base/text.h"
#include "lib/base/units.h"

namespace mayfly::cli {
namespace {

bool is_file(std::string_view event) { return event.starts_with("file_"); }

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

// At most `room` lines, which account for every file. Folders nearer the top are unfolded first.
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

}  // namespace

// Denials and failures have sections of their own, so that what went well cannot crowd them out.
std::string Section::key_of(const Json& record) {
  const std::string event = field_text(record, "event");
  const bool stands_out =
      field_text(record, "decision") == "deny" || (event == "exec" && member(record, "exit_code") != 0);
  return event + (stands_out ? " denied" : "") + (is_file(event) ? kind_of_read(record) : "");
}

bool Section::sums_up(const Json& record) {
  const std::string event = field_text(record, "event");
  return is_file(event) || is_connection(event);
}

void Section::add_traffic(const Json& record) {
  Words facts{is_transfer(event) ? field_text(record, "path") : ""};
  for (const char* key : {"host", "port", "method", "name", "rule", "reason", "error", "allow_with"})
    facts.push_back(field_text(record, key));
  const auto [entry, is_new] = traffic_index_.emplace(join(facts, "\n"), traffic_.size());
  if (is_new) {
    traffic_.emplace_back(record, 1);
    return;
  }
  auto& [sum, count] = traffic_[entry->second];
  ++count;
  for (const char* key : {"bytes_out", "bytes_in", "size"})
    sum[key] = field_count(sum, key) + field_count(record, key);
  if (member(sum, "path") != member(record, "path")) sum["path"] = "/…";
  if (member(sum, "peer") != member(record, "peer")) sum["peer"] = "several";
  if (member(sum, "status") != member(record, "status")) sum["status"] = nullptr;
}

void Section::add(const Json& record) {
  ++records_;
  if (is_connection(event)) return add_traffic(record);
  std::string line = describe(record)[0];
  if (is_file(event)) {
    const std::string path = path_of(record), read = kind_of_read(record);
    files_[path] = {path, read.empty() ? field_text(record, "change") : "files " + read,
                    field_count(record, "size"), std::move(line)};
    return;
  }
  latest_.push_back(std::move(line));
  if (latest_.size() > most_lines) latest_.pop_front();
}

Words Section::lines(std::size_t room) const {
  const auto files = std::views::values(files_);
  Words lines = fold_files({files.begin(), files.end()}, room);
  std::uint64_t left = files_.empty() ? records_ : 0;
  for (const auto& [sum, count] : std::span(traffic_).first(std::min(room, traffic_.size()))) {
    lines.push_back(describe_traffic(sum, count));
    left -= count;
  }
  const std::size_t shown = std::min(room, latest_.size());
  if (left > shown)
    lines.push_back(latest_.empty() ? fmt::format("and {} more records", left)
                                    : fmt::format("{} earlier, and:", left - shown));
  lines.insert(lines.end(), latest_.end() - static_cast<std::ptrdiff_t>(shown), latest_.end());
  return lines;
}

}  // namespace mayfly::cli

#include "cli/log/page.h"

#include <algorithm>
#include <deque>
#include <map>
#include <span>

#include "cli/log/reader.h"
#include "cli/streams.h"
#include "lib/base/text.h"
#include "lib/base/units.h"

namespace mayfly::cli {
namespace {

constexpr std::size_t lines_per_section = 10;

bool is_file(std::string_view event) {
  return event == "file_in" || event == "file_out" || event == "file_withheld";
}

Result<> print(const std::string& time, const std::string& event, const Words& lines) {
  std::string margin = fmt::format("{:24}  {:13}", time, event);
  for (const auto& line : lines)
    TRY(print_line(printable(fmt::format("{:39}  {}", std::exchange(margin, ""), line))));
  return {};
}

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

// Denials have sections of their own, so that what was allowed cannot crowd them out.
Page::Section& Page::section_for(const Json& record) {
  const std::string event = field_text(record, "event");
  const std::string key = event + (field_text(record, "decision") == "deny" ? " denied" : "");
  const auto found =
      std::ranges::find_if(sections_, [&](const auto& section) { return section.first == key; });
  if (found != sections_.end()) return found->second;
  return sections_.emplace_back(key, Section{field_text(record, "time"), event}).second;
}

void Page::add_traffic(Section& section, const Json& record) {
  Words facts;
  for (const char* key : {"host", "port", "method", "name", "rule", "reason", "error", "allow_with"})
    facts.push_back(field_text(record, key));
  const auto [entry, is_new] = section.traffic_index.emplace(join(facts, "\n"), section.traffic.size());
  if (is_new) {
    section.traffic.emplace_back(record, 1);
    return;
  }
  auto& [sum, count] = section.traffic[entry->second];
  ++count;
  for (const char* key : {"bytes_out", "bytes_in"})
    sum[key] = field_count(sum, key) + field_count(record, key);
  if (member(sum, "path") != member(record, "path")) sum["path"] = "/…";
  if (member(sum, "peer") != member(record, "peer")) sum["peer"] = "several";
  if (member(sum, "status") != member(record, "status")) sum["status"] = nullptr;
}

Result<> Page::add(const Json& record) {
  const std::string event = field_text(record, "event");
  if (!folds_ || (!is_file(event) && !is_connection(event))) {
    TRY(flush());
    return print(field_text(record, "time"), event, describe(record));
  }
  Section& section = section_for(record);
  ++section.records;
  if (is_connection(event)) {
    add_traffic(section, record);
  } else {
    section.files.push_back({field_text(record, "path"), field_text(record, "change"),
                             field_count(record, "size"), describe(record)[0]});
  }
  return {};
}

Words Page::lines_of(Section section) {
  Words lines = fold_files(std::move(section.files), lines_per_section);
  for (const auto& [sum, count] : section.traffic) {
    if (lines.size() == lines_per_section) {
      lines.push_back(fmt::format("and {} more", section.records));
      break;
    }
    lines.push_back(describe_traffic(sum, count));
    section.records -= count;
  }
  return lines;
}

Result<> Page::flush() {
  for (auto& [key, section] : std::exchange(sections_, {})) {
    const Section head{.time = section.time, .event = section.event, .records = section.records};
    const Words lines = lines_of(std::move(section));
    has_folded_ = has_folded_ || lines.size() != head.records;
    TRY(print(head.time, head.event, lines));
  }
  return {};
}

}  // namespace mayfly::cli

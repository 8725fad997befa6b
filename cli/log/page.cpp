#include "cli/log/page.h"

#include <algorithm>

#include "cli/streams.h"
#include "lib/base/text.h"

namespace mayfly::cli {
namespace {

constexpr std::size_t page_lines = 50;

void append(Words& page, const std::string& time, const std::string& event, const Words& lines) {
  std::string margin = fmt::format("{:24}  {:13}", time, event);
  for (const auto& line : lines)
    page.push_back(printable(fmt::format("{:39}  {}", std::exchange(margin, ""), line)));
}

void append(Words& page, const Json& record, bool is_whole = false) {
  append(page, field_text(record, "time"), field_text(record, "event"), describe(record, is_whole));
}

void add_to(std::vector<std::pair<std::string, Section>>& sections, const Json& record) {
  const std::string key = Section::key_of(record);
  const auto found =
      std::ranges::find_if(sections, [&](const auto& section) { return section.first == key; });
  (found != sections.end() ? *found : sections.emplace_back(key, Section(record))).second.add(record);
}

}  // namespace

void Page::close_sections() {
  for (const auto& [key, section] : std::exchange(open_, {})) {
    const Words lines = section.lines(Section::most_lines);
    has_folded_ = has_folded_ || lines.size() != section.records();
    append(lines_, section.time, section.event, lines);
  }
}

void Page::add_in_order(const Json& record) {
  if (folding_ != Folding::none && Section::sums_up(record)) return add_to(open_, record);
  close_sections();
  const auto earlier = std::ssize(lines_);
  append(lines_, record, folding_ == Folding::none);
  // A client's records of its files come before the server's.
  if (member(record, "event") == "start" && !std::exchange(has_started_, true))
    std::rotate(lines_.begin(), lines_.begin() + earlier, lines_.end());
}

void Page::add_to_whole(const Json& record) {
  const std::string event = field_text(record, "event");
  if (event == "start" && first_start_.empty()) return append(first_start_, record);
  if (event == "start" && member(record, "command").empty()) return last_end_.clear();  // a resume
  if (event == "exec_start") {
    running_[field_text(record, "command_id")] = record;
    return;
  }
  if (event == "exec") running_.erase(field_text(record, "command_id"));
  if (event == "start" || event == "end") last_end_.clear();
  if (event == "end") return append(last_end_, record);
  add_to(whole_, record);
}

Words Page::fit_whole() {
  has_folded_ = true;
  for (const auto& [id, record] : running_) add_to(whole_, record);
  for (std::size_t room = Section::most_lines;; room = room * 2 / 3) {
    Words page = first_start_;
    for (const auto& [key, section] : whole_) append(page, section.time, section.event, section.lines(room));
    page.insert(page.end(), last_end_.begin(), last_end_.end());
    if (page.size() <= page_lines || room == 1) return page;
  }
}

Result<> Page::add(const Json& record) {
  if (folding_ == Folding::to_fit) {
    add_to_whole(record);
    if (lines_.size() <= page_lines) add_in_order(record);
    return {};
  }
  add_in_order(record);
  for (const auto& line : std::exchange(lines_, {})) TRY(print_line(line));
  return {};
}

Result<> Page::flush() {
  close_sections();
  if (folding_ == Folding::to_fit && lines_.size() > page_lines) lines_ = fit_whole();
  for (const auto& line : std::exchange(lines_, {})) TRY(print_line(line));
  return {};
}

}  // namespace mayfly::cli

// Records of one kind, folded into a few lines: files by folder, traffic by host, and of the rest only the
// latest.
#pragma once

#include <deque>
#include <map>
#include <nlohmann/json.hpp>

#include "cli/log/lines.h"

namespace mayfly::cli {

struct LoggedFile {
  std::string path;
  std::string kind;  // what a folder's line counts it under, such as "added"; may be empty
  std::uint64_t size = 0;
  std::string line;  // shown if the file is not folded
};

class Section {
 public:
  static constexpr std::size_t most_lines = 10;

  // Records that have the same key belong together.
  static std::string key_of(const Json& record);
  // Whether a section of such records accounts for each, however few lines it has.
  static bool sums_up(const Json& record);

  explicit Section(const Json& first) : time(field_text(first, "time")), event(field_text(first, "event")) {}

  void add(const Json& record);
  std::uint64_t records() const { return records_; }

  // At most `room` of them, and one that counts the rest.
  Words lines(std::size_t room) const;

  std::string time;
  std::string event;

 private:
  void add_traffic(const Json& record);

  std::map<std::string, LoggedFile> files_;              // the last record of each path
  std::vector<std::pair<Json, std::uint64_t>> traffic_;  // sums, with the number of their records
  std::map<std::string, std::size_t> traffic_index_;
  std::deque<std::string> latest_;
  std::uint64_t records_ = 0;
};

}  // namespace mayfly::cli

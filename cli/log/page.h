// Prints a boundary log for people. Between one command's start or end and the next, it can fold files by
// folder and traffic by host, so that an ordinary run fits on a page.
#pragma once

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

class Page {
 public:
  explicit Page(bool folds) : folds_(folds) {}

  Result<> add(const Json& record);

  // Prints the records that were kept back for folding.
  Result<> flush();

  // Whether some line has stood for more than one record.
  bool has_folded() const { return has_folded_; }

 private:
  // The records of one event, or for traffic of one event and decision.
  struct Section {
    std::string time;
    std::string event;
    std::vector<LoggedFile> files;
    std::vector<std::pair<Json, std::uint64_t>> traffic;  // sums, with the number of their records
    std::map<std::string, std::size_t> traffic_index;
    std::uint64_t records = 0;
  };

  Section& section_for(const Json& record);
  static void add_traffic(Section& section, const Json& record);
  static Words lines_of(Section section);

  bool folds_;
  bool has_folded_ = false;
  std::vector<std::pair<std::string, Section>> sections_;
};

}  // namespace mayfly::cli

// Prints a boundary log for people.
#pragma once

#include "cli/log/section.h"

namespace mayfly::cli {

class Page {
 public:
  enum class Folding {
    none,
    between_commands,  // files and traffic, from one command's start or end to the next
    to_fit,  // likewise if that fits on a page, and otherwise each kind of record over the whole run
  };
  explicit Page(Folding folding) : folding_(folding) {}

  Result<> add(const Json& record);

  // Prints the records that were kept back for folding. With `to_fit`, call it only after the last.
  Result<> flush();

  // Whether some line has stood for more than one record.
  bool has_folded() const { return has_folded_; }

 private:
  using Sections = std::vector<std::pair<std::string, Section>>;  // by key, in the order in which they began

  void add_in_order(const Json& record);
  void add_to_whole(const Json& record);
  void close_sections();
  Words fit_whole();

  Folding folding_;
  bool has_folded_ = false;
  bool has_started_ = false;
  Words lines_;  // in order, and not yet printed
  Sections open_;

  Words first_start_, last_end_;
  Sections whole_;
  std::map<std::string, Json> running_;  // the `exec_start` of each command that has not ended
};

}  // namespace mayfly::cli

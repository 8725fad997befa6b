// A few lines on what an agent's session did, from its boundary log.
#pragma once

#include <map>
#include <set>

#include "lib/base/json.h"
#include "lib/program/arguments.h"

namespace mayfly::cli {

class SessionSummary {
 public:
  explicit SessionSummary(std::string project) : project_(std::move(project)) {}

  void add(const Json& record);
  Words lines() const;

 private:
  void add_change(const std::string& path, const std::string& change);

  std::string project_;
  std::map<std::string, bool> is_new_;  // for each file that has changed
  bool has_git_changed_ = false;
  std::set<std::string> contacted_;
  std::set<std::string> denied_;
  std::set<std::string> withheld_;
  std::set<std::string> unapplied_;  // for a conflict, or for lack of room
};

}  // namespace mayfly::cli

// The network policy that would have allowed what a run was denied.
#pragma once

#include <set>

#include "lib/base/json.h"
#include "lib/program/arguments.h"

namespace mayfly::cli {

class Suggestion {
 public:
  void add(const Json& record);

  // A policy file, with the rules that the run had and those that it lacked.
  std::string policy() const;

  // What its reader should know before using it.
  Words notes() const;

 private:
  void add_flag(std::string_view flag);
  bool add_rule(const std::string& key, const std::string& value);

  std::vector<std::pair<std::string, std::string>> rules_;  // a policy's key, and a value for it
  std::set<std::pair<std::string, std::string>> known_;
  Words warnings_;
  std::uint64_t added_ = 0;
  std::uint64_t without_flag_ = 0;
};

}  // namespace mayfly::cli

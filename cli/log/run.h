// What one run did, gathered from its records: a row of `mayfly log --list`, and what `mayfly stats` adds up.
#pragma once

#include <array>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "cli/log/reader.h"

namespace mayfly::cli {

// The kinds of thing that an auditor asks about.
enum class Fact { exit_code, read, maybe_read, written, changes, contacted, denied, secret, limit };

struct FactText {
  Fact fact;
  const char* key;  // in JSON
  const char* heading;
};

inline constexpr auto fact_texts = std::to_array<FactText>({
    {Fact::exit_code, "exit_codes", "Status"},
    {Fact::read, "files_read", "Read"},
    {Fact::maybe_read, "files_maybe_read", "Maybe read"},
    {Fact::written, "files_written", "Wrote"},
    {Fact::changes, "changes", "Changes"},
    {Fact::contacted, "hosts_contacted", "Contacted"},
    {Fact::denied, "hosts_denied", "Denied"},
    {Fact::secret, "secrets_used", "Used secret"},
    {Fact::limit, "limits_hit", "Hit limit"},
});

template <typename T>
struct ByFact : std::array<T, fact_texts.size()> {
  T& operator[](Fact fact) { return this->at(static_cast<std::size_t>(fact)); }
  const T& operator[](Fact fact) const { return this->at(static_cast<std::size_t>(fact)); }
};

using Counts = std::map<std::string, std::uint64_t>;

struct LoggedRun {
  void add(const Json& record);
  // After its last record. `is_alive` is asked only if its log has no end.
  void finish(const std::function<bool(const std::string& id)>& is_alive);

  // That of its end. A kept sandbox that ended well has its last command's.
  Json exit_code() const;

  std::string id;
  std::string log;  // empty if it is not on this machine

  bool has_started = false;
  std::string time, name, parent;
  Json labels = Json::object();
  Json command, first_command;
  std::map<std::string, std::string> mounts;  // guest path → host path, if that is known
  std::vector<std::string> secrets;           // that it was given
  bool has_internet = false;
  bool logs_reads = false;

  // A log from before `exec_start` existed has only `exec` records.
  std::uint64_t commands_started = 0, commands_ended = 0, commands_failed = 0;
  Json last_exit_code, end_exit_code;
  std::string reason, changes;            // of its last end, unless it has been resumed since
  std::uint64_t lifetime = 0;             // without its pauses
  std::vector<std::uint64_t> state_ages;  // at its start as a copy, and at each resume
  Counts limit_hits, denials;

  ByFact<std::set<std::string>> facts;  // a path that ends with a slash stands for all that is in that folder
  ByFact<std::vector<std::string>> matches;  // those for which --path or --host chose it
};

}  // namespace mayfly::cli

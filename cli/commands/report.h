// What every command that prints a pool's answer takes.
#pragma once

#include <unistd.h>

#include "cli/remote/client.h"
#include "cli/streams.h"
#include "lib/api/answers.h"
#include "lib/base/units.h"

namespace mayfly::cli {

// Parses a command line whose first operand is a sandbox, and returns the operands: at most `most`.
inline Result<Words> parse_with_sandbox(Arguments& arguments, const Words& words, std::size_t most) {
  Words operands = TRY(arguments.parse(words, most));
  if (operands.empty()) return fail("name a sandbox; `mayfly ls` lists them");
  return operands;
}

inline Result<std::string> parse_sandbox(Arguments& arguments, const Words& words) {
  return TRY(parse_with_sandbox(arguments, words, 1)).front();
}

// A cluster's list names the replicas that did not answer.
inline void warn_if_partial(const std::optional<std::vector<unsigned>>& unreachable) {
  if (unreachable)
    tell_user("warning: the list lacks what these replicas have, since they did not answer: " +
              dump_json(*unreachable));
}

// For a table's cell.
inline std::string in_whole_seconds(std::int64_t ms) { return format_duration(Duration(ms / 1000 * 1000)); }

struct ReportOptions {
  explicit ReportOptions(Arguments& arguments) {
    arguments.flag("--json", json, "Print the pool's answer");
    pool.declare(arguments);
  }

  Result<> show(const Json& answer, const std::string& plain = "") const {
    tell_notes(answer);
    return write_all(STDOUT_FILENO, json ? dump_json(answer) + "\n" : plain);
  }

  PoolClient pool;
  bool json = false;
};

}  // namespace mayfly::cli

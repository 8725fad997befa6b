// What every command that prints a pool's answer takes.
#pragma once

#include <unistd.h>

#include "cli/remote/client.h"
#include "cli/streams.h"

namespace mayfly::cli {

struct ReportOptions {
  explicit ReportOptions(Arguments& arguments) {
    arguments.flag("--json", json, "Print the pool's answer");
    pool.declare(arguments);
  }

  Result<> show(const Json& answer, const std::string& plain = "") const {
    for (const auto& note : notes_in(answer)) tell_user(note);
    return write_all(STDOUT_FILENO, json ? dump_json(answer) + "\n" : plain);
  }

  PoolClient pool;
  bool json = false;
};

}  // namespace mayfly::cli

#include "cli/commands/trial_run.h"

#include <unistd.h>

#include <cstdlib>

#include "lib/base/files.h"
#include "lib/base/locations.h"
#include "lib/base/process.h"
#include "lib/base/random.h"
#include "lib/base/text.h"
#include "lib/base/units.h"

namespace mayfly::cli {
namespace {

// The run prints "mayfly: MESSAGE", and then its hint on indented lines. Warnings may come before it.
Failure last_error(std::string_view printed, int status) {
  constexpr std::string_view label = "mayfly: ";
  Error error{fmt::format("`mayfly run` ended with status {}", status)};
  for (const auto line : split_lines(printed)) {
    if (line.starts_with(label)) {
      error = {std::string(line.substr(label.size()))};
    } else {
      error.hint.append(error.hint.empty() ? "" : "\n").append(trim(line));
    }
  }
  return Failure(error);
}

}  // namespace

Result<> trial_run(const std::vector<std::string>& options) {
  ::unsetenv("MAYFLY_POOL");  // it is this machine that is in question
  const std::string log = fmt::format("{}/.doctor-{}.jsonl", TRY(Home::open()).data, random_hex(6));
  const std::string self = TRY(real_path("/proc/self/exe"));
  std::vector<std::string> argv{self, "run", "--log", log};
  argv.insert(argv.end(), options.begin(), options.end());
  argv.insert(argv.end(), {"--", "true"});
  Pipe errors = TRY(make_pipe());
  Process run = TRY(Process::spawn({.argv = argv, .fds = {-1, -1, errors.write_end.get()}}));
  errors.write_end.reset();
  const std::string printed = TRY(read_to_end(errors.read_end.get(), MiB));
  const int status = TRY(run.wait());
  ::unlink(log.c_str());
  if (status != 0) return last_error(printed, status);
  return {};
}

}  // namespace mayfly::cli

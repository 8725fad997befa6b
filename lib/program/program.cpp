#include "lib/program/program.h"

#include <unistd.h>

#include <csignal>

#include "lib/base/files.h"
#include "lib/base/locations.h"
#include "lib/program/delegation.h"
#include "sandbox/execution.h"

namespace mayfly {
namespace {

// Opens /dev/null on any standard stream that is closed. Otherwise the next file opened would take its
// number.
void fill_closed_streams() {
  for (Fd null(::open("/dev/null", O_RDWR)); null && null.get() <= STDERR_FILENO;) {
    null.release();
    null.reset(::open("/dev/null", O_RDWR));
  }
}

}  // namespace

Result<std::string> installed(std::string path) {
  if (exists(path)) return path;
  return with_hint(fail("{} is not installed", path), TRY(Install::find()).how_to_repair());
}

int run_program(std::string_view name, const Words& words, Result<int> (*work)(const Words&)) {
  fill_closed_streams();
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGCHLD, SIG_DFL);
  const auto status = original_words(words).and_then(work);
  if (!status) report(name, status.error());
  return status.value_or(failure_status);
}

}  // namespace mayfly

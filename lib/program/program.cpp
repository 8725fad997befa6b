#include "lib/program/program.h"

#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "lib/base/files.h"
#include "lib/base/locations.h"
#include "lib/base/process.h"
#include "lib/base/units.h"
#include "lib/base/wire.h"
#include "sandbox/execution.h"
#include "sandbox/machine/host.h"

namespace mayfly {
namespace {

constexpr std::string_view words_flag = "--words-from-fd";

// The words given; or, after restart_with_cgroup(), the words that it handed over.
Result<Words> original_words(const Words& given) {
  if (given.size() != 2 || given[0] != words_flag) return given;
  const Fd file(parse_number<int>(given[1]).value_or(-1));
  return wire::decode<Words>(TRY(read_to_end(file.get(), 16 * MiB)));
}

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

// The words cross in a memory file, because systemd-run shows its command line in the journal and may expand
// variables in it.
Result<> restart_with_cgroup(const Words& words) {
  auto command = delegation_command();
  if (!command) return {};
  const Fd file = TRY(own(::memfd_create("words", 0), "cannot create a memory file"));
  TRY(write_all_at(file.get(), wire::encode(words), 0));
  const std::string self = TRY(real_path("/proc/self/exe"));
  command->insert(command->end(), {self, std::string(words_flag), std::to_string(file.get())});
  ::setenv(delegated_variable.c_str(), "1", 1);
  return exec(*command);
}

}  // namespace mayfly

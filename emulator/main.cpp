// mayfly-emulator, a private program with three parts:
//   (as PID 1)          the emulated host's init
//   prepare             saves a booted machine, for scripts/setup
//   tie PARENT CMD...   runs CMD so that it dies when PARENT does
#include <sys/prctl.h>
#include <unistd.h>

#include "emulator/init.h"
#include "emulator/machine.h"
#include "lib/base/version.h"

namespace mayfly::emulator {
namespace {

Result<> tie(const std::string& parent, const std::vector<std::string>& command) {
  TRY(check(::prctl(PR_SET_PDEATHSIG, SIGKILL), "cannot tie {} to its parent", command[0]));
  if (std::to_string(::getppid()) != parent) return fail("process {} has gone", parent);
  return exec(command);
}

Result<> dispatch(const std::vector<std::string>& words) {
  if (words.size() == 2 && words[1] == "--version")
    return write_all(STDOUT_FILENO, "mayfly-emulator " MAYFLY_VERSION "\n");
  if (words.size() == 2 && words[1] == "prepare") return save_default_machine(TRY(Install::find()));
  if (words.size() > 3 && words[1] == "tie") return tie(words[2], {words.begin() + 3, words.end()});
  if (::getpid() == 1 && words[0] == "/init") run_init();
  return fail("this program is a part of `mayfly emulate`");
}

}  // namespace
}  // namespace mayfly::emulator

int main(int argc, char** argv) {
  const auto done = mayfly::emulator::dispatch({argv, argv + argc});
  if (!done) mayfly::report(mayfly::emulator::own_program, done.error());
  return done ? 0 : 125;
}

#include "lib/confine/child.h"

#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lib/base/process.h"
#include "lib/base/units.h"
#include "lib/confine/landlock.h"
#include "lib/confine/privileges.h"
#include "lib/confine/syscall_filter.h"

namespace mayfly::confine {
namespace {

constexpr int writing_calls[] = {SYS_fallocate, SYS_ftruncate, SYS_pwritev};

Result<> give_up_everything(std::uint64_t max_memory) {
  TRY(limit_allocations(max_memory));
  TRY(hide_memory());
  TRY(keep_only_capabilities({}));
  if (landlock_version() > 0) TRY(Reach().enforce());
  SyscallFilter filter;
  filter.allow_all(writing_calls);
  filter.allow(SYS_ioctl, {is(1, TCGETS)});  // isatty()
  filter.forbid_programs();
  return filter.load();
}

// The message and the hint go back with a NUL between them.
[[noreturn]] void be_child(int errors, std::uint64_t max_memory, const std::function<Result<>()>& work) {
  const auto done = give_up_everything(max_memory).and_then(work);
  if (!done) (void)write_all(errors, done.error().message + '\0' + done.error().hint);
  ::_exit(done ? 0 : 1);
}

}  // namespace

Result<> run_confined(std::string_view name, std::uint64_t max_memory,
                      const std::function<Result<>()>& work) {
  Pipe errors = TRY(make_pipe());
  const pid_t child = TRY(check(::fork(), "cannot start {}", name));
  if (child == 0) be_child(errors.write_end.get(), max_memory, work);
  errors.write_end.reset();
  const auto said = read_to_end(errors.read_end.get(), 64 * KiB);
  if (!said) ::kill(child, SIGKILL);
  int status = 0;
  TRY(check(TEMP_FAILURE_RETRY(::waitpid(child, &status, 0)), "cannot wait for {}", name));
  if (status == 0) return {};
  const std::size_t end = said ? said->find('\0') : std::string::npos;
  if (end == std::string::npos) return fail("{} ended with status {}", name, shell_status(status));
  return Failure(Error{said->substr(0, end), said->substr(end + 1)});
}

std::vector<std::string> child_layers() {
  std::vector<std::string> layers{"memory_limit", "no_capabilities", "seccomp"};
  if (landlock_version() > 0) layers.emplace_back("landlock");
  return layers;
}

}  // namespace mayfly::confine

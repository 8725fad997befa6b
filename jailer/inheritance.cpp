#include "jailer/inheritance.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <csignal>

namespace mayfly::jailer {
namespace {

Result<mode_t> type_of(int fd) {
  struct stat status {};
  if (::fstat(fd, &status) < 0) return fail("descriptor {} is not open", fd);
  return status.st_mode & S_IFMT;
}

Result<> check_can_enter(int fd) {
  if (TRY(type_of(fd)) == S_IFDIR) return fail("descriptor {} is a folder, which leads out of the jail", fd);
  return {};
}

}  // namespace

Result<> check_inherited_fds(const Options& options) {
  for (int fd = 0; fd <= STDERR_FILENO; ++fd) {
    if (!type_of(fd)) TRY(check(::open("/dev/null", O_RDWR), "cannot open /dev/null"));
    TRY(check_can_enter(fd));
  }
  for (const int fd : options.kept_fds) TRY(check_can_enter(fd));
  if (options.stop_fd >= 0) TRY(type_of(options.stop_fd));
  if (options.lifeline_fd < 0) return {};
  const mode_t type = TRY(type_of(options.lifeline_fd));
  if (type != S_IFIFO && type != S_IFSOCK) return fail("the lifeline must be a pipe or a socket");
  return {};
}

Result<> close_other_fds(std::vector<int> spared) {
  spared.push_back(INT_MAX);
  std::ranges::sort(spared);
  int last = STDERR_FILENO;
  for (const int fd : spared) {
    if (fd - 1 > last) TRY(check(::close_range(last + 1, fd - 1, 0), "cannot close inherited descriptors"));
    last = std::max(last, fd);
  }
  return {};
}

void reset_signals() {
  for (int number = 1; number < NSIG; ++number) ::signal(number, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
}

}  // namespace mayfly::jailer

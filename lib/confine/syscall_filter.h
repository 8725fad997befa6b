// A seccomp filter for a process that runs on glibc and other libraries.
#pragma once

#include <seccomp.h>

#include <initializer_list>
#include <span>

#include "lib/base/owned.h"
#include "lib/base/result.h"

namespace mayfly::confine {

constexpr scmp_arg_cmp is(unsigned argument, scmp_datum_t value) { return {argument, SCMP_CMP_EQ, value}; }
constexpr scmp_arg_cmp masked(unsigned argument, scmp_datum_t mask, scmp_datum_t value) {
  return {argument, SCMP_CMP_MASKED_EQ, mask, value};
}

// A call that is not allowed fails with ENOSYS, because libraries try new calls and fall back on old
// ones. A call that no library tries, such as ptrace or mount, kills the process, as does another ABI.
class SyscallFilter {
 public:
  // It starts with what every program needs: memory, time, signal handlers, and ending.
  SyscallFilter();

  // With several tests, all must hold. With several rules for one call, any may.
  void allow(int call, std::initializer_list<scmp_arg_cmp> tests = {});
  void allow_all(std::span<const int> calls);
  void allow_threads();

  // Makes execve, execveat, fork and vfork kill the process too. A clone that is not allowed still just
  // fails.
  void forbid_programs();

  // For this thread and all that it starts, for ever. Reports the first failure of any step above.
  Result<> load();

 private:
  void add(std::uint32_t action, int call, std::initializer_list<scmp_arg_cmp> tests = {});

  Owned<void, seccomp_release> filter_;
  int status_ = 0;
};

}  // namespace mayfly::confine

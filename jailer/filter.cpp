#include "jailer/filter.h"

#include <seccomp.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <memory>

#include "lib/base/process.h"
#include "lib/base/random.h"
#include "vmm/syscalls.h"

namespace mayfly::jailer {
namespace {

using Filter = std::unique_ptr<void, void (*)(scmp_filter_ctx)>;

// libseccomp returns a negated errno.
Result<> check_seccomp(int result, std::string_view what) {
  errno = -result;
  TRY(check(result, "cannot set up the seccomp filter ({})", what));
  return {};
}

Result<> allow(const Filter& filter, const vmm::Syscall& call) {
  if (call.rules.empty()) {
    return check_seccomp(seccomp_rule_add_array(filter.get(), SCMP_ACT_ALLOW, call.number, 0, nullptr),
                         call.name);
  }
  for (const auto& rule : call.rules) {
    const scmp_arg_cmp holds{rule.index, SCMP_CMP_MASKED_EQ, rule.mask, rule.value};
    TRY(check_seccomp(seccomp_rule_add_array(filter.get(), SCMP_ACT_ALLOW, call.number, 1, &holds),
                      call.name));
  }
  return {};
}

// The filter must allow the jailer's one execve and no later one. So it demands a random `ticket` as the
// fourth argument, which execve ignores and the program never learns. Otherwise a VMM that was taken over
// could exec from a second thread, which sheds the parent-death signal, and outlive its supervisor.
Result<> load_filter(std::uint64_t ticket) {
  const Filter filter(seccomp_init(SCMP_ACT_KILL_PROCESS), seccomp_release);
  if (!filter) return fail("cannot set up the seccomp filter");
  TRY(check_seccomp(seccomp_attr_set(filter.get(), SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS), "ABIs"));
  for (const auto& call : vmm::running_syscalls) TRY(allow(filter, call));
  for (const auto& call : vmm::startup_syscalls) TRY(allow(filter, call));
  const scmp_arg_cmp has_ticket{3, SCMP_CMP_EQ, ticket, 0};
  TRY(check_seccomp(seccomp_rule_add_array(filter.get(), SCMP_ACT_ALLOW, SYS_execve, 1, &has_ticket),
                    "execve"));
  // A filter cannot read clone3's flags. Given ENOSYS, glibc falls back to clone.
  TRY(check_seccomp(seccomp_rule_add_array(filter.get(), SCMP_ACT_ERRNO(ENOSYS), SYS_clone3, 0, nullptr),
                    "clone3"));
  return check_seccomp(seccomp_load(filter.get()), "loading");
}

}  // namespace

Failure exec_under_filter(const std::vector<std::string>& argv) {
  const auto arguments = c_strings(argv);
  const std::array<char*, 1> environment = {nullptr};
  std::uint64_t ticket = 0;
  std::memcpy(&ticket, random_bytes(sizeof ticket).data(), sizeof ticket);
  if (auto loaded = load_filter(ticket); !loaded) return Failure(loaded.error());
  ::syscall(SYS_execve, arguments[0], arguments.data(), environment.data(), ticket);
  // The file is there, so what is missing is its interpreter.
  if (errno == ENOENT) return fail("cannot run {} in the jail: it must be statically linked", argv[0]);
  return fail_errno("cannot run {} in the jail", argv[0]);
}

}  // namespace mayfly::jailer

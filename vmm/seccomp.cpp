#include "vmm/seccomp.h"

#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <unistd.h>

#include <vector>

#include "vmm/syscalls.h"

namespace mayfly::vmm {
namespace {

using Program = std::vector<sock_filter>;

constexpr sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
constexpr sock_filter kill = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS);

sock_filter load(std::size_t offset) {
  return BPF_STMT(BPF_LD | BPF_W | BPF_ABS, static_cast<std::uint32_t>(offset));
}

// Runs `then`, which must not fall through, if the loaded word has this value.
void append_if_equal(Program& program, std::uint32_t value, const Program& then) {
  program.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, static_cast<std::uint8_t>(then.size())));
  program.insert(program.end(), then.begin(), then.end());
}

// A jump spans at most 255 instructions, and a rule takes up to four.
static_assert(std::size(running_ioctls) * 4 < 255);

Program check_arguments(const Syscall& call, unsigned thread) {
  if (call.rules.empty()) return {allow};
  Program program;
  for (const ArgumentRule& rule : call.rules) {
    if ((rule.threads & thread) == 0) continue;
    program.push_back(load(offsetof(seccomp_data, args) + rule.index * sizeof(std::uint64_t)));
    if (rule.mask != UINT32_MAX) program.push_back(BPF_STMT(BPF_ALU | BPF_AND | BPF_K, rule.mask));
    append_if_equal(program, rule.value, {allow});
  }
  program.push_back(kill);
  return program;
}

// The architecture check stops 32-bit calls, whose numbers mean other things. An x32 call passes it, but has
// an extra bit set in its number, so it matches no rule and kills the process.
Program filter_for(unsigned thread) {
  Program program{load(offsetof(seccomp_data, arch)),
                  BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, AUDIT_ARCH_X86_64, 1, 0), kill,
                  load(offsetof(seccomp_data, nr))};
  for (const Syscall& call : running_syscalls) {
    if ((call.threads & thread) != 0) append_if_equal(program, call.number, check_arguments(call, thread));
  }
  program.push_back(kill);
  return program;
}

}  // namespace

Result<> narrow_filter(unsigned thread) {
  Program program = filter_for(thread);
  const sock_fprog filter{static_cast<unsigned short>(program.size()), program.data()};
  TRY(check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "cannot set no_new_privs"));
  TRY(check(::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter), "cannot load a seccomp filter"));
  return {};
}

}  // namespace mayfly::vmm

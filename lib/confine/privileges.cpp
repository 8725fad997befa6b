#include "lib/confine/privileges.h"

#include <grp.h>
#include <linux/capability.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "lib/base/files.h"
#include "lib/base/text.h"
#include "lib/base/units.h"

// It is there only in a build with AddressSanitizer.
extern "C" [[gnu::weak]] void __asan_init();  // NOLINT(bugprone-reserved-identifier)

namespace mayfly::confine {
namespace {

constexpr uid_t nobody = 65534;

// True of root in a user namespace that an ordinary user made: it has no other user to become.
bool is_only_user() {
  const auto map = read_file("/proc/self/uid_map");
  return map && split_lines(*map).size() == 1 && trim(*map).ends_with(" 1");
}

Result<> limit_memory(__rlimit_resource resource, rlim_t bytes) {
  if (!can_limit_memory()) return {};
  rlimit limit{};
  TRY(check(::getrlimit(resource, &limit), "cannot read the memory limit"));
  limit.rlim_cur = limit.rlim_max = std::min(limit.rlim_max, bytes);
  TRY(check(::setrlimit(resource, &limit), "cannot limit memory"));
  return {};
}

}  // namespace

Result<> hide_memory() {
  const rlimit none{};
  TRY(check(::setrlimit(RLIMIT_CORE, &none), "cannot turn off core dumps"));
  TRY(check(::prctl(PR_SET_DUMPABLE, 0), "cannot turn off core dumps"));
  return {};
}

bool memory_is_hidden() { return ::prctl(PR_GET_DUMPABLE) == 0; }

Result<bool> leave_root() {
  if (::geteuid() != 0 || is_only_user()) return false;
  TRY(check(::setgroups(0, nullptr), "cannot drop groups"));
  TRY(check(::setresgid(nobody, nobody, nobody), "cannot change to group {}", nobody));
  TRY(check(::setresuid(nobody, nobody, nobody), "cannot change to user {}", nobody));
  return true;
}

Result<> keep_only_capabilities(std::initializer_list<int> kept) {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> now{};
  TRY(check(::syscall(SYS_capget, &header, now.data()), "cannot read the capabilities"));
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> left{};
  for (const int capability : kept) {
    auto& word = left.at(CAP_TO_INDEX(capability));
    word.permitted |= now.at(CAP_TO_INDEX(capability)).effective & CAP_TO_MASK(capability);
    word.effective = word.permitted;
  }
  TRY(check(::syscall(SYS_capset, &header, left.data()), "cannot drop capabilities"));
  TRY(check(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "cannot set no_new_privs"));
  return {};
}

bool can_limit_memory() { return &__asan_init == nullptr; }

Result<> limit_address_space(std::uint64_t bytes, std::size_t stack_size) {
  // Keep freed buffers in the heap, or each chunk of a download would fault in fresh pages.
  ::mallopt(M_MMAP_THRESHOLD, MiB);
  ::mallopt(M_TRIM_THRESHOLD, 2 * MiB);
  // The address-space limit counts each thread's stack and malloc arena in full, so keep them small and few.
  ::mallopt(M_ARENA_MAX, 1);
  pthread_attr_t attributes;
  ::pthread_attr_init(&attributes);
  ::pthread_attr_setstacksize(&attributes, stack_size);
  ::pthread_setattr_default_np(&attributes);
  ::pthread_attr_destroy(&attributes);
  return limit_memory(RLIMIT_AS, bytes);
}

Result<> limit_allocations(std::uint64_t bytes) { return limit_memory(RLIMIT_DATA, bytes); }

Result<> limit_allocations_softly(std::uint64_t bytes) {
  rlimit limit{};
  ::getrlimit(RLIMIT_DATA, &limit);
  limit.rlim_cur = std::min<rlim_t>(bytes, limit.rlim_max);
  if (can_limit_memory()) TRY(check(::setrlimit(RLIMIT_DATA, &limit), "cannot limit memory"));
  return {};
}

}  // namespace mayfly::confine

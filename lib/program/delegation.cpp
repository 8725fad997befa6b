// The words cross in a memory file, because systemd-run shows its command line in the journal and
// may expand variables in it.

#include "lib/program/delegation.h"

#include <sys/mman.h>

#include <cstdlib>

#include "lib/base/files.h"
#include "lib/base/process.h"
#include "lib/base/units.h"
#include "lib/base/wire.h"
#include "sandbox/machine/host.h"

namespace mayfly {
namespace {

constexpr std::string_view words_flag = "--words-from-fd";

}  // namespace

Result<Words> original_words(const Words& given) {
  if (given.size() != 2 || given[0] != words_flag) return given;
  const Fd file(parse_number<int>(given[1]).value_or(-1));
  return wire::decode<Words>(TRY(read_to_end(file.get(), 16 * MiB)));
}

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

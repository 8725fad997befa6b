#include "lib/confine/landlock.h"

#include <linux/landlock.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

namespace mayfly::confine {
namespace {

// Defined here because Debian 12's kernel headers describe Landlock only up to version 2.
constexpr std::uint64_t truncate_files = std::uint64_t{1} << 14;  // version 3
constexpr std::uint64_t scope_signals = std::uint64_t{1} << 1;    // version 6
struct Ruleset {
  std::uint64_t files = 0;
  std::uint64_t network = 0;
  std::uint64_t scopes = 0;
};

Ruleset all_that_is_known(int version) {
  Ruleset ruleset{.files = (LANDLOCK_ACCESS_FS_MAKE_SYM << 1) - 1};
  if (version >= landlock_with_renames) ruleset.files |= LANDLOCK_ACCESS_FS_REFER;
  if (version >= 3) ruleset.files |= truncate_files;
  if (version >= 6) ruleset.scopes = scope_signals;
  return ruleset;
}

std::uint64_t rights_for(Access access, bool is_folder) {
  std::uint64_t rights = LANDLOCK_ACCESS_FS_READ_FILE | (is_folder ? LANDLOCK_ACCESS_FS_READ_DIR : 0);
  if (access == Access::execute) rights |= LANDLOCK_ACCESS_FS_EXECUTE;
  if (access != Access::write) return rights;
  rights |= LANDLOCK_ACCESS_FS_WRITE_FILE | truncate_files;
  if (!is_folder) return rights;
  return rights | LANDLOCK_ACCESS_FS_MAKE_REG | LANDLOCK_ACCESS_FS_MAKE_DIR | LANDLOCK_ACCESS_FS_MAKE_SYM |
         LANDLOCK_ACCESS_FS_REMOVE_FILE | LANDLOCK_ACCESS_FS_REMOVE_DIR | LANDLOCK_ACCESS_FS_REFER;
}

}  // namespace

int landlock_version() {
  const long version = ::syscall(SYS_landlock_create_ruleset, nullptr, 0, LANDLOCK_CREATE_RULESET_VERSION);
  return static_cast<int>(std::max(version, 0L));
}

void Reach::allow(const std::string& path, Access access) {
  if (auto file = open_file(path, O_PATH)) places_.emplace_back(*std::move(file), access);
}

Result<> Reach::allow(int file, Access access) {
  places_.emplace_back(TRY(duplicate(file)), access);
  return {};
}

Result<> Reach::enforce() const {
  const Ruleset known = all_that_is_known(landlock_version());
  const Fd ruleset =
      TRY(own(::syscall(SYS_landlock_create_ruleset, &known, sizeof known, 0), "cannot use Landlock"));
  for (const auto& [file, access] : places_) {
    struct stat status {};
    if (::fstat(file.get(), &status) != 0) continue;
    const landlock_path_beneath_attr rule{
        .allowed_access = rights_for(access, S_ISDIR(status.st_mode)) & known.files, .parent_fd = file.get()};
    TRY(check(::syscall(SYS_landlock_add_rule, ruleset.get(), LANDLOCK_RULE_PATH_BENEATH, &rule, 0),
              "cannot add a Landlock rule"));
  }
  TRY(check(::syscall(SYS_landlock_restrict_self, ruleset.get(), 0), "cannot restrict files"));
  return {};
}

}  // namespace mayfly::confine

#include "lib/store/lease.h"

#include <sys/file.h>

#include "lib/base/files.h"
#include "lib/base/process.h"
#include "lib/base/random.h"
#include "lib/store/store.h"

namespace mayfly {
namespace {

constexpr std::string_view lease_prefix = "lease-";
constexpr std::size_t lease_id_bytes = 4;
constexpr char lease_mark = '~';

}  // namespace

std::string leases_folder(const Home& home) { return home.data + "/staging"; }

Result<Lease> Lease::take(const Home& home) {
  const std::string name = std::string(lease_prefix) + random_hex(lease_id_bytes);
  Fd lock = TRY(make_locked_directory(leases_folder(home) + "/" + name));
  return Lease{fmt::format("{}={}", lease_variable, name), std::move(lock)};
}

bool is_lease_name(std::string_view name) { return name.starts_with(lease_prefix); }

bool is_locked(const std::string& path) {
  const auto folder = open_file(path, O_RDONLY | O_DIRECTORY);
  return folder ? ::flock(folder->get(), LOCK_SH | LOCK_NB) != 0 : folder.error().errnum != ENOENT;
}

std::string new_held_name() {
  const auto lease = environment_variable(lease_variable);
  return lease ? random_hex(8) + lease_mark + *lease : random_hex(8);
}

bool remove_if_abandoned(const std::string& path) {
  const std::string name = file_name(path), ours = environment_variable(lease_variable).value_or("");
  const std::size_t mark = name.find(lease_mark);
  const std::string lease =
      mark == std::string::npos ? "" : name.substr(mark + 1, lease_prefix.size() + 2 * lease_id_bytes);
  if (lease != ours) {
    if (!ours.empty()) return false;
    const auto home = Home::open();
    if (!home || is_locked(leases_folder(*home) + "/" + lease)) return false;
  }
  return remove_if_unlocked(path);
}

}  // namespace mayfly

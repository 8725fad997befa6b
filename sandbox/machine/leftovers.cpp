#include "sandbox/machine/leftovers.h"

#include <unistd.h>

#include <charconv>

#include "lib/base/error_kind.h"
#include "lib/base/files.h"
#include "lib/base/process.h"
#include "lib/base/random.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "sandbox/machine/host.h"

namespace mayfly {
namespace {

constexpr std::string_view jail_prefix = "mayfly-";
constexpr std::string_view socket_prefix = ".socket-";

}  // namespace

// An id is an offset in one shared, empty file, and its owner locks the byte there. The kernel releases the
// lock when the owner dies, so even SIGKILL leaves nothing behind.
struct flock lock_for(const std::string& id) {
  struct flock range {
    .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_len = 1
  };
  std::from_chars(id.data(), id.data() + id.size(), range.l_start, 16);
  return range;
}

bool is_sandbox_id(std::string_view text) { return text.size() == 12 && from_hex(text); }

Result<Fd> open_lock_file(const Home& home) { return open_file(home.run + "/.alive", O_RDWR | O_CREAT); }

Result<LiveId> LiveId::create(const Home& home) {
  const auto replica = parse_number<std::uint8_t>(environment_variable(replica_variable).value_or(""));
  return take(home, replica ? fmt::format("{:02x}{}", *replica, random_hex(5)) : random_hex(6));
}

Result<LiveId> LiveId::take(const Home& home, std::string id) {
  Fd lock = TRY(open_lock_file(home));
  LiveId live{std::move(id), std::move(lock)};
  const struct flock range = lock_for(live.id);
  if (::fcntl(live.lock.get(), F_OFD_SETLK, &range) == 0) return live;
  if (errno == EAGAIN) return fail(ErrorKind::conflict, "the sandbox {} is running", live.id);
  return fail_errno("cannot take a lock in {}", home.run);
}

std::string jail_name(const std::string& id) { return std::string(jail_prefix) + id; }

std::string passing_socket_path(const Home& home, const std::string& id) {
  return fmt::format("{}/{}{}", home.run, socket_prefix, id);
}

bool is_alive(const Home& home, const std::string& id) {
  const auto file = open_lock_file(home);
  struct flock range = lock_for(id);
  return !file || ::fcntl(file->get(), F_OFD_GETLK, &range) != 0 || range.l_type != F_UNLCK;
}

std::size_t sweep_leftovers(const Home& home, const Result<std::string>& cgroup_parent) {
  for (const auto& name : names_in(home.run)) {
    if (name.starts_with(socket_prefix) && !is_alive(home, name.substr(socket_prefix.size())))
      ::unlink(fmt::format("{}/{}", home.run, name).c_str());
  }
  const std::string jails = home.run + "/mayfly-vmm";
  std::size_t swept = 0;
  for (const auto& name : names_in(jails)) {
    if (!name.starts_with(jail_prefix) || is_alive(home, name.substr(jail_prefix.size()))) continue;
    // The jail's folder is the only record of the cgroup, so it goes last.
    if (cgroup_parent && ::rmdir(fmt::format("{}{}/{}", cgroup_mount, *cgroup_parent, name).c_str()) != 0 &&
        errno == EBUSY) {
      continue;
    }
    if (remove_tree(fmt::format("{}/{}", jails, name))) ++swept;
  }
  return swept;
}

}  // namespace mayfly

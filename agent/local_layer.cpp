#include "agent/local_layer.h"

#include <linux/openat2.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>

#include "agent/mounting.h"
#include "agent/trust.h"
#include "lib/base/certificate_bundles.h"
#include "lib/base/files.h"
#include "lib/base/random.h"
#include "lib/base/units.h"

namespace mayfly::agent {
namespace {

Fd open_in_image(const std::string& path, int flags) {
  const Fd image(::open(image_folder.c_str(), O_PATH | O_CLOEXEC));
  return open_resolving(image.get(), path, flags, RESOLVE_IN_ROOT).value_or(Fd());
}

// Resolves the image's symlinks in `path`. A folder made in our layer under a symlink's name would hide the
// symlink, so entries are made at the resolved path. The root is "".
std::string resolve(const std::string& path) {
  if (path == "/" || !path.starts_with('/')) return "";
  const Fd found = open_in_image(path, O_PATH);
  std::array<char, PATH_MAX> real{};
  if (found &&
      ::readlink(fmt::format("/proc/self/fd/{}", found.get()).c_str(), real.data(), real.size() - 1) > 0) {
    return real.data() + image_folder.size();
  }
  return resolve(parent_path(path)) + "/" + file_name(path);
}

// An overlay takes a folder's mode and owner from its topmost layer, so ours copies them from the image's.
Result<> mirror_folder(const std::string& resolved, mode_t mode) {
  if (resolved.size() <= 1) return {};
  const std::string local = local_folder + resolved;
  if (exists(local)) return {};
  TRY(mirror_folder(parent_path(resolved), 0755));
  struct stat original {};
  if (::lstat((image_folder + resolved).c_str(), &original) == 0 && S_ISDIR(original.st_mode)) {
    mode = original.st_mode & 07777;
  }
  TRY(check(::mkdir(local.c_str(), mode), "cannot create {}", resolved));
  TRY(check(::chown(local.c_str(), original.st_uid, original.st_gid), "cannot give {} its owner", resolved));
  return {};
}

Result<> add_folder(const std::string& path, mode_t mode = 0755) {
  if (open_in_image(path, O_PATH | O_DIRECTORY)) return {};
  return mirror_folder(resolve(path), mode);
}

Result<> add_file(const std::string& path, std::string_view content) {
  const std::string folder = resolve(parent_path(path));
  TRY(mirror_folder(folder, 0755));
  return write_file(fmt::format("{}{}/{}", local_folder, folder, file_name(path)), content, 0644);
}

}  // namespace

std::string read_from_image(const std::string& path) {
  const Fd file = open_in_image(path, O_RDONLY | O_NONBLOCK);
  struct stat status {};
  if (!file || ::fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode)) return "";
  return read_to_end(file.get(), 16 * MiB).value_or("");
}

bool image_has_roots() {
  return std::ranges::any_of(system_bundles, [](const char* path) {
    const Fd file = open_in_image(path, O_PATH);
    struct stat status {};
    return ::fstat(file.get(), &status) == 0 && S_ISREG(status.st_mode) && status.st_size > 0;
  });
}

Result<> write_identity(int etc, const std::string& host_name) {
  const std::string hosts = fmt::format(
      "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n127.0.1.1\t{}\n", host_name);
  for (const auto& [name, text] :
       {std::pair("hostname", host_name + "\n"), {"machine-id", random_hex(16) + "\n"}, {"hosts", hosts}}) {
    TRY(write_all(TRY(open_at(etc, name, O_WRONLY | O_CREAT | O_TRUNC, 0644)).get(), text));
  }
  return {};
}

Result<Fd> build_local_layer(const Claim& claim) {
  TRY(mount_new("tmpfs", "local", local_folder, 0, "mode=755"));
  for (const char* path : {"/dev", "/proc", "/sys"}) TRY(add_folder(path));
  TRY(add_folder("/tmp", 01777));

  const std::string etc_path = resolve("/etc");
  TRY(mirror_folder(etc_path, 0755));
  Fd etc = TRY(open_file(local_folder + etc_path, O_PATH | O_DIRECTORY));
  TRY(write_identity(etc.get(), claim.host_name));
  if (!open_in_image("/etc/mtab", O_PATH | O_NOFOLLOW)) {
    const std::string link = local_folder + etc_path + "/mtab";
    TRY(check(::symlink("/proc/mounts", link.c_str()), "cannot create /etc/mtab"));
  }
  const Network& network = claim.network;
  TRY(add_file("/etc/resolv.conf", network.address.empty() ? "" : "nameserver " + network.nameserver + "\n"));
  if (!network.ca_certificate.empty()) TRY(trust(network.ca_certificate, read_from_image, add_file));

  for (const Mount& mount : claim.mounts) {
    if (!mount.single_file) {
      TRY(add_folder(mount.path));
    } else if (open_in_image(mount.path, O_PATH | O_DIRECTORY)) {
      return fail("cannot mount a file at {}: the image has a folder there", mount.path);
    } else {
      TRY(add_file(mount.path, ""));
    }
  }
  return etc;
}

}  // namespace mayfly::agent

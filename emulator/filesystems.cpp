#include "emulator/filesystems.h"

#include <sys/mount.h>
#include <unistd.h>

#include "lib/base/files.h"

namespace mayfly::emulator {
namespace {

std::string in_workshop(const std::string& name) { return "/run/emulator/" + name; }

Result<> mount_on(const std::string& target, const std::string& source, const char* type, unsigned long flags,
                  const std::string& options = "") {
  TRY(check(::mount(source.c_str(), target.c_str(), type, flags, options.c_str()), "cannot mount {}",
            target));
  return {};
}

// With cache=loose, 9p keeps what it has read and never checks it again. With cache=mmap it looks every name
// up anew, and so sees changes made on the real host.
Result<> mount_9p(std::size_t index, Mount::Kind kind, const std::string& target) {
  const bool never_changes = kind == Mount::Kind::system || kind == Mount::Kind::installed;
  TRY(make_directories(target, 0755));
  return mount_on(
      target, share_tag(index), "9p", kind == Mount::Kind::writable ? 0 : MS_RDONLY,
      fmt::format("trans=virtio,version=9p2000.L,msize=512000,cache={}", never_changes ? "loose" : "mmap"));
}

Result<> mount_overlay(std::size_t index, const Mount& mount) {
  const std::string layers = in_workshop(share_tag(index));
  TRY(mount_9p(index, mount.kind, layers + "/lower"));
  for (const auto& folder : {layers + "/upper", layers + "/work", mount.path})
    TRY(make_directories(folder, 0755));
  return mount_on(mount.path, "overlay", "overlay", 0,
                  fmt::format("lowerdir={0}/lower,upperdir={0}/upper,workdir={0}/work", layers));
}

Result<> mount_file(std::size_t index, const Mount& mount) {
  const std::string parent = in_workshop(share_tag(index));
  TRY(mount_9p(index, mount.kind, parent));
  TRY(make_directories(parent_path(mount.path), 0755));
  if (!exists(mount.path)) TRY(write_file(mount.path, ""));
  TRY(mount_on(mount.path, parent + "/" + file_name(mount.path), nullptr, MS_BIND));
  TRY(check(::umount2(parent.c_str(), MNT_DETACH), "cannot hide the folder of {}", mount.path));
  return {};
}

Result<> mount_share(std::size_t index, const Mount& mount) {
  if (mount.kind == Mount::Kind::system) return mount_overlay(index, mount);
  return mount.is_file ? mount_file(index, mount) : mount_9p(index, mount.kind, mount.path);
}

// Best effort. If a share already holds this symlink, it may lead through folders that are not shared; then
// only the real path works inside.
void add_alias(const Alias& alias) {
  if (exists(alias.path) || !make_directories(parent_path(alias.path), 0755)) return;
  std::string path = alias.path;
  while (path.ends_with('/')) path.pop_back();
  [[maybe_unused]] const int ignored = ::symlink(alias.target.c_str(), path.c_str());
}

// Bind-mounts over resolv.conf, because if /etc is a share, writing to it would change the real host's file.
Result<> use_emulated_resolver() {
  const std::string file = "/etc/resolv.conf";
  TRY(write_file(in_workshop("resolv.conf"), "nameserver 10.0.2.3\n", 0644));
  if (!exists(file)) {
    ::unlink(file.c_str());  // a link into the real host's /run
    TRY(write_file(file, "", 0644));
  }
  return mount_on(file, in_workshop("resolv.conf"), nullptr, MS_BIND);
}

// pivot_root() does not work from an initramfs, and after a plain chroot() no user namespace can be created.
// Moving the new root over / before the chroot() avoids both problems.
Result<> leave_initramfs() {
  TRY(check(::chdir("/root"), "cannot enter the new root"));
  TRY(mount_on("/", ".", nullptr, MS_MOVE));
  TRY(check(::chroot("."), "cannot enter the new root"));
  return {};
}

}  // namespace

Result<> assemble_root(const LaunchRequest& request) {
  TRY(leave_initramfs());
  TRY(make_directories(in_workshop("")));
  for (std::size_t index = 0; index < request.mounts.size(); ++index)
    TRY(mount_share(index, request.mounts[index]));
  for (const Alias& alias : request.aliases) add_alias(alias);
  TRY(make_directories("/lib/modules", 0755));
  TRY(mount_on("/lib/modules", request.modules, nullptr, MS_BIND));
  if (request.settings.network) TRY(use_emulated_resolver());
  if (!exists(request.directory)) TRY(make_directories(request.directory, 0755));
  TRY(check(::chdir(request.directory.c_str()), "cannot enter {}", request.directory));
  return {};
}

}  // namespace mayfly::emulator

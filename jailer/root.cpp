#include "jailer/root.h"

#include <linux/openat2.h>
#include <sys/file.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lib/base/files.h"

namespace mayfly::jailer {
namespace {

constexpr unsigned data_only = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC;
constexpr unsigned read_only_data = MOUNT_ATTR_RDONLY | data_only;
constexpr unsigned read_only_program = read_only_data & ~MOUNT_ATTR_NOEXEC;
constexpr unsigned read_only_devices = read_only_data & ~MOUNT_ATTR_NODEV;

// All jails of a program share a parent folder, which one that ends removes if it is empty. That can race
// with making a new jail in it, so making one is tried this many times.
constexpr int folder_attempts = 100;

Result<struct stat> examine(const std::string& path) {
  struct stat status {};
  TRY(check(::stat(path.c_str(), &status), "cannot find {}", path));
  return status;
}

Result<> restrict_mount(int mount, unsigned attributes, unsigned flags = 0) {
  mount_attr change{.attr_set = attributes};
  TRY(check(::mount_setattr(mount, "", AT_EMPTY_PATH | flags, &change, sizeof change),
            "cannot restrict a mount"));
  return {};
}

Result<> attach(int mount, int target) {
  TRY(check(::move_mount(mount, "", target, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH),
            "cannot attach a mount"));
  return {};
}

Result<Fd> bind_mount(const std::string& source, int target, unsigned attributes) {
  Fd mount =
      TRY(own(::open_tree(AT_FDCWD, source.c_str(), OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE),
              "cannot bind {}", source));
  TRY(restrict_mount(mount.get(), attributes, AT_RECURSIVE));
  TRY(attach(mount.get(), target));
  return mount;
}

Result<Fd> mount_tmpfs(int target) {
  const Fd context = TRY(own(::fsopen("tmpfs", FSOPEN_CLOEXEC), "cannot create a tmpfs"));
  TRY(check(::fsconfig(context.get(), FSCONFIG_SET_STRING, "mode", "755", 0), "cannot set a tmpfs's mode"));
  TRY(check(::fsconfig(context.get(), FSCONFIG_CMD_CREATE, nullptr, nullptr, 0), "cannot create a tmpfs"));
  Fd mount = TRY(own(::fsmount(context.get(), FSMOUNT_CLOEXEC, 0), "cannot mount a tmpfs"));
  TRY(attach(mount.get(), target));
  return mount;
}

Result<Fd> open_without_symlinks(const std::string& path) {
  return open_resolving(AT_FDCWD, path, O_PATH | O_DIRECTORY, RESOLVE_NO_SYMLINKS);
}

// Root makes a node that the jail's user owns. Others may only bind the host's, with its permissions.
Result<> add_device(Entries& entries, int dev, const std::string& name, const Identity& owner) {
  const std::string source = "/dev/" + name;
  const auto device = examine(source);
  if (!device) return {};  // the program says so if it needs one that the host lacks
  if (!owner.from_root) {
    const Fd target = TRY(entries.mount_point(dev, name, false));
    TRY(bind_mount(source, target.get(), read_only_devices));
    return {};
  }
  if (parent_path(name) != ".") TRY(entries.folder(dev, parent_path(name)));
  TRY(check(::mknodat(dev, name.c_str(), S_IFCHR | 0600, device->st_rdev), "cannot create {}", source));
  TRY(check(::fchownat(dev, name.c_str(), owner.uid, owner.gid, 0), "cannot give {} to uid {}", source,
            owner.uid));
  return {};
}

// With "." twice the old root lands on top of the new one, and needs no folder: see pivot_root(2).
Result<> swap_root(int root) {
  TRY(check(::fchdir(root), "cannot enter the jail"));
  TRY(check(::syscall(SYS_pivot_root, ".", "."), "cannot make the jail the root"));
  TRY(check(::umount2(".", MNT_DETACH), "cannot detach the host's files"));
  TRY(check(::chdir("/"), "cannot enter the jail"));
  return {};
}

}  // namespace

Result<Root> Root::create(const Options& options) {
  if (!S_ISREG(TRY(examine(options.exec_file)).st_mode)) return fail("{} is not a file", options.exec_file);
  Root root;
  root.sealed_ = options.sealed;
  root.binds_ = {{options.exec_file, file_name(options.exec_file)}};
  root.binds_.insert(root.binds_.end(), options.binds.begin(), options.binds.end());

  TRY(make_directories(options.chroot_base, 0755));
  const std::string base = TRY(real_path(options.chroot_base));
  root.path_ = fmt::format("{}{}/{}/root", base, root.program(), options.id);
  Result<> made = root.make_folder(base, options.id);
  for (int attempt = 1; !made && made.error().errnum == ENOENT && attempt < folder_attempts; ++attempt) {
    made = root.make_folder(base, options.id);
  }
  if (made && !root.sealed_) made = root.make_mount_points(root.entries_, root.folder_.get());
  if (!made) return in_context(root.path_, made.error());
  return root;
}

Result<> Root::make_folder(const std::string& base, const std::string& id) {
  const Fd top = TRY(open_file(base, O_PATH | O_DIRECTORY));
  const Fd shared = TRY(entries_.folder(top.get(), binds_.front().jail_path));
  TRY(entries_.adopt(top.get(), binds_.front().jail_path, shared.get()));
  const Fd jail = TRY(entries_.folder(shared.get(), id, 0700));
  folder_ = TRY(entries_.folder(jail.get(), "root"));
  if (::flock(folder_.get(), LOCK_EX | LOCK_NB) == 0) return {};
  if (errno != EWOULDBLOCK) return fail_errno("cannot lock the jail");
  entries_.keep();
  return fail("a jail with this id is running");
}

Result<> Root::make_mount_points(Entries& entries, int root) const {
  TRY(entries.folder(root, "dev"));
  if (!sealed_) TRY(entries.folder(root, "run"));  // for the API's default socket
  for (const Bind& bind : binds_) {
    TRY(entries.mount_point(root, bind.jail_path, S_ISDIR(TRY(examine(bind.host_path)).st_mode)));
  }
  return {};
}

Result<> Root::write_pid_file(pid_t pid) {
  return entries_.write(folder_.get(), binds_.front().jail_path + ".pid", std::to_string(pid));
}

// Opens the jail's folder again by path: `folder_` belongs to the host's mount namespace, so it cannot be
// mounted on from this one.
Result<Fd> Root::mount_root(Entries& entries) const {
  const Fd folder = TRY(open_without_symlinks(path_));
  if (!sealed_) return bind_mount(path_, folder.get(), data_only);
  Fd root = TRY(mount_tmpfs(folder.get()));
  TRY(make_mount_points(entries, root.get()));
  return root;
}

// On a tmpfs, devices work even where the host's folder is mounted nodev.
Result<> Root::mount_devices(Entries& entries, int root, const Identity& owner) const {
  Fd dev = TRY(entries.folder(root, "dev"));
  if (!sealed_) {
    dev = TRY(mount_tmpfs(dev.get()));
    TRY(add_device(entries, dev.get(), "net/tun", owner));
  }
  TRY(add_device(entries, dev.get(), "kvm", owner));
  return restrict_mount(sealed_ ? root : dev.get(), read_only_devices);
}

Result<> Root::pivot_into(const Identity& owner) const {
  TRY(check(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "cannot make mounts private"));
  Entries entries;
  const Fd root = TRY(mount_root(entries));
  if (owner.from_root && !sealed_) {
    TRY(check(::fchown(folder_.get(), owner.uid, owner.gid), "cannot give {} to uid {}", path_, owner.uid));
    const Fd run = TRY(entries.folder(root.get(), "run"));
    TRY(check(::fchown(run.get(), owner.uid, owner.gid), "cannot give {}/run to uid {}", path_, owner.uid));
  }
  TRY(mount_devices(entries, root.get(), owner));
  for (const Bind& bind : binds_) {
    const bool is_folder = S_ISDIR(TRY(examine(bind.host_path)).st_mode);
    const Fd target = TRY(entries.mount_point(root.get(), bind.jail_path, is_folder));
    TRY(bind_mount(bind.host_path, target.get(),
                   &bind == binds_.data() ? read_only_program : read_only_data));
  }
  entries.keep();
  return swap_root(root.get());
}

}  // namespace mayfly::jailer

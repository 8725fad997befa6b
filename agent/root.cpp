#include "agent/root.h"

#include <linux/sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "agent/local_layer.h"
#include "agent/mounting.h"
#include "agent/trust.h"
#include "lib/base/files.h"
#include "lib/base/random.h"
#include "lib/base/text.h"
#include "lib/git/index.h"

namespace mayfly::agent {
namespace {

const std::string new_root = "/root";

// Mounts are packed as root's, so that one cached disk serves every user. Seen through this
// namespace's mapping, they are the task's.
Result<Fd> make_owner_mapping(const User& user) {
  clone_args arguments{.flags = CLONE_NEWUSER, .exit_signal = SIGCHLD};
  const auto pid = static_cast<pid_t>(
      TRY(check(::syscall(SYS_clone3, &arguments, sizeof arguments), "cannot create a user namespace")));
  while (pid == 0) ::pause();
  auto mapping = [&]() -> Result<Fd> {
    TRY(write_file(fmt::format("/proc/{}/uid_map", pid), fmt::format("0 {} 1", user.uid)));
    TRY(write_file(fmt::format("/proc/{}/gid_map", pid), fmt::format("0 {} 1", user.gid)));
    return open_file(fmt::format("/proc/{}/ns/user", pid), O_RDONLY);
  }();
  ::kill(pid, SIGKILL);
  ::waitpid(pid, nullptr, 0);
  return mapping;
}

Result<> map_owner(const std::string& path, int mapping) {
  const Fd mount = TRY(clone_mount(path));
  mount_attr attributes{.attr_set = MOUNT_ATTR_IDMAP, .userns_fd = static_cast<std::uint64_t>(mapping)};
  TRY(check(::mount_setattr(mount.get(), "", AT_EMPTY_PATH, &attributes, sizeof attributes),
            "cannot give a mount to the task's user"));
  return attach_mount(mount.get(), path);
}

// A mount's git indexes are packed to describe files that belong to root. For a task that runs as someone
// else, git would take every file for changed and read it. So this puts that user's ids in.
// The index keeps its size. It keeps its time too, by which git tells which entries it can trust.
Result<> give_index_to(const User& user, int mount, const std::string& path) {
  const Fd file = TRY(open_at(mount, path, O_RDWR | O_NOFOLLOW));
  const auto status = TRY(status_of(file.get(), path));
  auto index = parse_git_index(TRY(read_to_end(file.get(), max_git_index_bytes)));
  if (!index) return {};
  for (IndexEntry& entry : index->entries)
    std::tie(entry.seen.user, entry.seen.group) = std::tie(user.uid, user.gid);
  TRY(write_all_at(file.get(), format_git_index(*index), 0));
  ::futimens(file.get(), std::array{status.st_atim, status.st_mtim}.data());
  return {};
}

// The indexes of the packed mount at this folder; nothing if it has no git files at all.
std::optional<std::vector<std::string>> list_git_indexes(const std::string& disk) {
  std::string list(4096, '\0');
  const ssize_t size = ::getxattr(disk.c_str(), git_indexes_attribute, list.data(), list.size());
  if (size < 0) return std::nullopt;
  list.resize(size);
  std::vector<std::string> paths;
  for (const auto path : split(list, '\0')) {
    if (!path.empty()) paths.emplace_back(path);
  }
  return paths;
}

// `layers` are the lower folders, topmost first, and the overlay's root gets the mode, owner and times of
// `base`.
Result<Overlay> mount_overlay(const std::string& name, const std::string& layers, const std::string& base,
                              const std::string& target, bool metacopy) {
  const std::string upper = fmt::format("{}/{}", scratch_folder, name);
  Overlay overlay;
  overlay.lower = TRY(open_file(base, O_RDONLY | O_DIRECTORY));
  const auto status = TRY(status_of(overlay.lower.get(), base));
  TRY(make_directories(upper, status.st_mode & 07777));
  TRY(make_directories(upper + ".work"));
  overlay.upper = TRY(open_file(upper, O_RDONLY | O_DIRECTORY));
  TRY(check(::fchown(overlay.upper.get(), status.st_uid, status.st_gid), "cannot give {} its owner", upper));
  TRY(check(::fchmod(overlay.upper.get(), status.st_mode & 07777), "cannot give {} its mode", upper));
  ::futimens(overlay.upper.get(), std::array{status.st_atim, status.st_mtim}.data());

  // Without redirect_dir a folder cannot be renamed; without index, hard links split on a write. With
  // metacopy, a file that only gets a new name or mode takes no room on the scratch disk.
  TRY(mount_new(
      "overlay", "overlay", target, MS_NOATIME,
      fmt::format("lowerdir={0},upperdir={1},workdir={1}.work,redirect_dir=on,index=on,metacopy={2},"
                  "xino=on,volatile",
                  layers, upper, metacopy ? "on" : "off")));
  overlay.mount = TRY(clone_mount(target));
  overlay.merged = TRY(open_at(overlay.mount.get(), ".", O_RDONLY | O_DIRECTORY));
  return overlay;
}

// Returns the mount, detached: its place is looked up only inside the new root.
Result<Fd> prepare_mount(const Mount& mount, const User& user, const Fd& mapping, Root& root) {
  const std::size_t slot = root.mounts.size();
  std::string folder = fmt::format("/mount{}", slot);
  TRY(mount_drive(first_mount_drive + slot, "erofs", folder, MS_RDONLY));
  if (mapping) TRY(map_owner(folder, mapping.get()));
  root.mounts.emplace_back();
  // A git index has the inode numbers that an overlay gives, so every mount with a part of a repository is
  // one.
  const auto indexes = list_git_indexes(folder);
  const bool is_overlay = mount.writable || mount.takes_updates || indexes;
  if (is_overlay) {
    root.mounts.back() = TRY(mount_overlay(file_name(folder), folder, folder, folder + ".merged", true));
    folder += ".merged";
    if (mapping && indexes) {
      // An index that cannot be changed only makes git slower, so a failure is passed over.
      for (const auto& path : *indexes) (void)give_index_to(user, root.mounts.back().merged.get(), path);
    }
  }
  Fd detached = TRY(clone_mount(mount.single_file ? folder + "/file" : folder));
  if (mount.writable || !is_overlay) return detached;
  mount_attr attributes{.attr_set = MOUNT_ATTR_RDONLY};
  TRY(check(::mount_setattr(detached.get(), "", AT_EMPTY_PATH, &attributes, sizeof attributes),
            "cannot make a mount read-only"));
  return detached;
}

Result<> place_mount(const Mount& mount, int detached) {
  // The local layer has the mount point, unless it lies in another mount.
  if (!exists(mount.path)) {
    TRY(make_directories(mount.single_file ? parent_path(mount.path) : mount.path, 0755));
    if (mount.single_file) TRY(write_file(mount.path, ""));
  }
  return attach_mount(detached, mount.path);
}

// Moves the new root over "/" first, because the kernel refuses user namespaces to a process in a plain
// chroot.
Result<> switch_root() {
  TRY(check(::chdir(new_root.c_str()), "cannot enter the new root"));
  TRY(check(::mount(".", "/", nullptr, MS_MOVE, nullptr), "cannot move the new root"));
  TRY(check(::chroot("."), "cannot change the root"));
  return {};
}

// Once a task has edited a file, its own copy hides the local layer's. A failure to write that copy is passed
// over, since only the task can have caused it.
void replace_in_tasks_copy(const std::string& path, const std::string& old, const std::string& fresh) {
  std::string text = read_in_root(path);
  if (old.empty() || old == fresh || text.find(old) == std::string::npos) return;
  for (auto at = text.find(old); at != std::string::npos; at = text.find(old, at + fresh.size()))
    text.replace(at, old.size(), fresh);
  (void)write_in_root(path, text);
}

// A version 4 UUID. It is not read from /proc, since a task may have mounted something else there.
Result<> write_boot_id(const Root& root) {
  const std::string uuid = fmt::format("{}-{}-4{:.3}-a{:.3}-{}\n", random_hex(4), random_hex(2),
                                       random_hex(2), random_hex(2), random_hex(6));
  return write_all_at(root.boot_id.get(), uuid, 0);
}

}  // namespace

Result<> mount_scratch(std::uint64_t size) {
  // The disk starts as zeroes and is thrown away, so it needs neither clearing nor flushing.
  TRY(mount_drive(scratch_drive, "ext4", scratch_folder, MS_NOATIME,
                  "noinit_itable,nobarrier,noblock_validity,no_prefetch_block_bitmaps", size));
  // The first folders on a disk cost several reads.
  TRY(make_directories(scratch_folder + "/root"));
  return make_directories(scratch_folder + "/root.work");
}

Result<> renew_identity(const Root& root, const std::string& host_name) {
  const auto read_local = [&](const char* name) {
    const auto text = open_at(root.local_etc.get(), name, O_RDONLY).and_then([](const Fd& file) {
      return read_to_end(file.get(), 4096);
    });
    return std::string(trim(text.value_or("")));
  };
  const std::string old_name = read_local("hostname"), old_machine = read_local("machine-id");
  TRY(write_identity(root.local_etc.get(), host_name));
  replace_in_tasks_copy("/etc/hosts", old_name, host_name);
  replace_in_tasks_copy("/etc/hostname", old_name, host_name);
  replace_in_tasks_copy("/etc/machine-id", old_machine, read_local("machine-id"));
  return write_boot_id(root);
}

Result<Root> enter_root(const Claim& claim, const User& user) {
  Root root;
  root.local_etc = TRY(build_local_layer(claim));
  root.image = TRY(mount_overlay("root", local_folder + ":" + image_folder, image_folder, new_root, false));

  Fd mapping;
  if (!claim.mounts.empty() && (user.uid != 0 || user.gid != 0)) mapping = TRY(make_owner_mapping(user));
  std::vector<Fd> detached;
  detached.reserve(claim.mounts.size());
  for (const Mount& mount : claim.mounts) detached.push_back(TRY(prepare_mount(mount, user, mapping, root)));

  // The kernel fixes its boot id at the first read, which may have been in the template. So each sandbox gets
  // a new one, mounted over the kernel's.
  root.boot_id = TRY(open_file("/boot_id", O_WRONLY | O_CREAT, 0444));
  TRY(write_boot_id(root));
  const Fd boot_id = TRY(clone_mount("/boot_id"));
  const Fd dev = TRY(clone_mount("/dev", AT_RECURSIVE));
  const Fd proc = TRY(clone_mount("/proc"));
  const Fd sys = TRY(clone_mount("/sys", AT_RECURSIVE));

  TRY(switch_root());
  TRY(attach_mount(dev.get(), "/dev"));
  TRY(attach_mount(proc.get(), "/proc"));
  TRY(attach_mount(sys.get(), "/sys"));
  TRY(attach_mount(boot_id.get(), "/proc/sys/kernel/random/boot_id"));
  TRY(mount_new("tmpfs", "shm", "/dev/shm", MS_NOSUID | MS_NODEV));
  for (std::size_t i = 0; i < detached.size(); ++i) TRY(place_mount(claim.mounts[i], detached[i].get()));
  return root;
}

}  // namespace mayfly::agent

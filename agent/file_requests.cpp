#include "agent/file_requests.h"

#include <poll.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "agent/transfer.h"
#include "agent/trust.h"
#include "lib/base/files.h"
#include "lib/base/random.h"

namespace mayfly::agent {
namespace {

namespace fs = std::filesystem;

Failure refusal(int errnum, std::string message) {
  return Failure(Error{.message = std::move(message), .errnum = errnum});
}

class Lister {
 public:
  explicit Lister(int socket) : socket_(socket) {}

  // Returns the entry's mode.
  Result<mode_t> send(const std::string& path, bool follows = false) {
    struct stat status {};
    TRY(check((follows ? ::stat : ::lstat)(path.c_str(), &status), "cannot inspect {}", path));
    std::error_code is_no_symlink;
    const FileEntry entry{.path = path,
                          .mode = status.st_mode,
                          .size = static_cast<std::uint64_t>(status.st_size),
                          .modified_ms = status.st_mtim.tv_sec * 1000 + status.st_mtim.tv_nsec / 1'000'000,
                          .owner = name_of_id(passwd_, status.st_uid),
                          .group = name_of_id(group_, status.st_gid),
                          .target = fs::read_symlink(path, is_no_symlink)};
    TRY(send_frame(socket_, Kind::entry, encode(entry)));
    return status.st_mode;
  }

  // Tasks go on meanwhile, so an entry that has vanished is passed over.
  Result<> send_inside(const std::string& folder, std::uint32_t depth) {
    const auto names = TRY(list_directory(folder));
    for (const auto& name : names) {
      const std::string path = fs::path(folder) / name;
      const auto mode = send(path);
      Result<> sent = mode ? Result<>() : Failure(mode.error());
      if (mode && S_ISDIR(*mode) && depth > 1) sent = send_inside(path, depth - 1);
      if (!sent && sent.error().errnum != ENOENT) return sent;
    }
    return {};
  }

 private:
  int socket_;
  std::string passwd_ = read_in_root("/etc/passwd");
  std::string group_ = read_in_root("/etc/group");
};

// Removing a mount point would empty it, and only then fail.
Result<> check_removable(const std::string& path) {
  const std::string name = file_name(path);
  if (name == "." || name == "..") return refusal(EINVAL, path + " does not end in a name");
  struct statx status {};
  TRY(check(::statx(AT_FDCWD, path.c_str(), AT_SYMLINK_NOFOLLOW, 0, &status), "cannot inspect {}", path));
  if ((status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0) return refusal(EBUSY, path + " is a mount point");
  return {};
}

Result<> remove_path(const FileRequest& request) {
  TRY(check_removable(request.path));
  if (request.recursive) return remove_tree(request.path);
  TRY(check(::remove(request.path.c_str()), "cannot remove {}", request.path));
  return {};
}

// fs::copy would report a full disk as EIO.
Result<> copy_content(const std::string& source, const std::string& copy, mode_t mode) {
  const Fd from = TRY(open_file(source, O_RDONLY | O_NOFOLLOW));
  const Fd to = TRY(open_file(copy, O_WRONLY | O_CREAT | O_EXCL, 0600));
  TRY(send_whole_file(from.get(), to.get(), "a copy of " + source));
  TRY(check(::fchmod(to.get(), mode & ALLPERMS), "cannot keep the mode of {}", source));
  return {};
}

Result<> copy_tree(const std::string& source, const std::string& copy) {
  struct stat status {};
  TRY(check(::lstat(source.c_str(), &status), "cannot inspect {}", source));
  std::error_code error;
  if (S_ISDIR(status.st_mode)) {
    fs::create_directory(copy, source, error);
  } else if (S_ISREG(status.st_mode)) {
    TRY(copy_content(source, copy, status.st_mode));
  } else {
    fs::copy(source, copy, fs::copy_options::copy_symlinks, error);
  }
  if (error)
    return refusal(error.value(), fmt::format("cannot copy {}: {}", source, errno_text(error.value())));
  if (S_ISDIR(status.st_mode)) {
    const auto names = TRY(list_directory(source));
    for (const auto& name : names) TRY(copy_tree(fs::path(source) / name, fs::path(copy) / name));
  }
  TRY(check(::lchown(copy.c_str(), status.st_uid, status.st_gid), "cannot keep the owner of {}", source));
  ::utimensat(AT_FDCWD, copy.c_str(), std::array{status.st_atim, status.st_mtim}.data(), AT_SYMLINK_NOFOLLOW);
  return {};
}

Result<> rename_path(const std::string& source, const std::string& target) {
  TRY(check(::rename(source.c_str(), target.c_str()), "cannot move to {}", target));
  return {};
}

// Each mount is a filesystem of its own. Between two, the source goes only once its whole copy is in place.
Result<> move_path(const FileRequest& request, const User& user) {
  TRY(check_removable(request.path));
  TRY(make_folders_for(user, parent_path(request.target)));
  auto moved = rename_path(request.path, request.target);
  if (moved || moved.error().errnum != EXDEV) return moved;
  if (is_within(TRY(real_path(parent_path(request.target))), real_path(request.path).value_or(request.path)))
    return refusal(EINVAL, "cannot move a folder into itself");
  TRY(check(::access(parent_path(request.path).c_str(), W_OK), "cannot move {}", request.path));
  const std::string draft = fmt::format("{}/.mayfly-move-{}", parent_path(request.target), random_hex(6));
  moved = copy_tree(request.path, draft);
  if (moved) moved = rename_path(draft, request.target);
  const auto cleared = remove_tree(moved ? request.path : draft);
  return moved ? cleared : moved;
}

Result<> make_folder(const std::string& path, const User& user) {
  if (exists(path)) return refusal(EEXIST, path + " exists already");
  return make_folders_for(user, path);
}

// A file that is moved shows as `rename` under its old name and as `create` under its new one.
constexpr std::array<std::pair<std::uint32_t, FileChange>, 6> changes_by_mask{
    {{IN_CREATE | IN_MOVED_TO, FileChange::create},
     {IN_MODIFY, FileChange::write},
     {IN_DELETE, FileChange::remove},
     {IN_MOVED_FROM, FileChange::rename},
     {IN_ATTRIB, FileChange::chmod},
     {IN_Q_OVERFLOW, FileChange::overflow}}};
constexpr std::uint32_t watched = IN_CREATE | IN_MOVE | IN_MODIFY | IN_DELETE | IN_ATTRIB | IN_ONLYDIR;

class Watch {
 public:
  Watch(int socket, const FileRequest& request, Fd inotify)
      : socket_(socket), request_(request), inotify_(std::move(inotify)) {}

  Result<> run() {
    TRY(add("", false));
    TRY(send_frame(socket_, Kind::done));
    alignas(inotify_event) std::array<char, 8192> buffer;
    while (!folders_.empty() && !wait_for(socket_, POLLIN, {no_deadline, inotify_.get()})) {
      const std::size_t size = TRY(read_some(inotify_.get(), buffer));
      for (std::size_t at = 0; at < size;) {
        const auto& event = *reinterpret_cast<const inotify_event*>(&buffer[at]);
        at += sizeof event + event.len;
        TRY(take(event));
      }
    }
    return send_frame(socket_, Kind::done);
  }

 private:
  // `prefix` is empty or ends in a slash. A new folder may have been filled before its watch began, so what
  // is found in one is reported as created.
  Result<> add(const std::string& prefix, bool is_new) {
    std::string path = request_.path + "/" + prefix;
    if (!prefix.empty()) path.pop_back();
    const int watch =
        ::inotify_add_watch(inotify_.get(), path.c_str(), watched | (prefix.empty() ? 0 : IN_DONT_FOLLOW));
    if (watch < 0 && !prefix.empty() && (errno == ENOTDIR || errno == ENOENT)) return {};
    folders_[TRY(check(watch, "cannot watch {}", path))] = prefix;
    if (!request_.recursive) return {};
    const auto names = names_in(path);
    for (const auto& name : names) {
      if (is_new) TRY(send(FileChange::create, prefix + name));
      TRY(add(prefix + name + "/", is_new));
    }
    return {};
  }

  void drop(const std::string& prefix) {
    std::erase_if(folders_, [&](const auto& folder) {
      return folder.second.starts_with(prefix) && ::inotify_rm_watch(inotify_.get(), folder.first) == 0;
    });
  }

  Result<> take(const inotify_event& event) {
    if ((event.mask & IN_IGNORED) != 0) folders_.erase(event.wd);
    const auto folder = folders_.find(event.wd);
    const bool is_named = folder != folders_.end() && event.len > 0;
    if (!is_named && (event.mask & IN_Q_OVERFLOW) == 0) return {};
    const std::string path = is_named ? folder->second + event.name : "";
    for (const auto& [mask, change] : changes_by_mask) {
      if ((event.mask & mask) != 0) TRY(send(change, path));
    }
    if (!request_.recursive || (event.mask & IN_ISDIR) == 0) return {};
    if ((event.mask & IN_MOVED_FROM) != 0) drop(path + "/");
    return (event.mask & (IN_CREATE | IN_MOVED_TO)) != 0 ? add(path + "/", true) : Result<>();
  }

  Result<> send(FileChange change, const std::string& path) const {
    return send_frame(socket_, Kind::entry, encode(FileEvent{change, path}));
  }

  int socket_;
  const FileRequest& request_;
  Fd inotify_;
  std::map<int, std::string> folders_;  // the prefix of each watch
};

}  // namespace

Result<> serve_file_request(int socket, const FileRequest& request, const User& user) {
  Lister lister(socket);
  switch (request.action) {
    case FileAction::stat: TRY(lister.send(request.path, request.follows)); break;
    case FileAction::list: TRY(lister.send_inside(request.path, request.depth)); break;
    case FileAction::remove: TRY(remove_path(request)); break;
    case FileAction::make_folder:
      TRY(make_folder(request.path, user));
      TRY(lister.send(request.path));
      break;
    case FileAction::move:
      TRY(move_path(request, user));
      TRY(lister.send(request.target));
      break;
    default: return fail("the host sent a request out of turn");
  }
  return send_frame(socket, Kind::done);
}

Result<> watch_files(int socket, const FileRequest& request) {
  return Watch(socket, request, TRY(own(::inotify_init1(IN_CLOEXEC | IN_NONBLOCK), "cannot watch files")))
      .run();
}

}  // namespace mayfly::agent

#include "agent/file_requests.h"

#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "agent/transfer.h"
#include "agent/trust.h"
#include "lib/base/files.h"
#include "lib/base/random.h"
#include "lib/base/tree_watch.h"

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
  TreeWatch watch =
      TRY(TreeWatch::start(request.path + "/", [&](const std::string&) { return request.recursive; }));
  TRY(send_frame(socket, Kind::done));
  while (watch.has_folders() && !wait_for(socket, POLLIN, {no_deadline, watch.fd()})) {
    const auto events = TRY(watch.take());
    for (const auto& event : events) {
      for (const auto& [mask, change] : changes_by_mask) {
        if ((event.mask & mask) != 0)
          TRY(send_frame(socket, Kind::entry, encode(FileEvent{change, event.path})));
      }
    }
  }
  return send_frame(socket, Kind::done);
}

}  // namespace mayfly::agent

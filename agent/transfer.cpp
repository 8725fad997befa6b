#include "agent/transfer.h"

#include <sys/stat.h>
#include <unistd.h>

#include "agent/mounts/changes.h"
#include "agent/mounts/update.h"
#include "lib/base/files.h"
#include "lib/base/random.h"

namespace mayfly::agent {
namespace {

// A pipe or a device could keep the request waiting for ever.
Result<Fd> open_regular(const std::string& path, int flags, mode_t mode = 0) {
  Fd file = TRY(open_file(path, flags | O_NONBLOCK | O_NOCTTY, mode));
  const auto status = TRY(status_of(file.get(), path));
  if (!S_ISREG(status.st_mode))
    return Failure(Error{.message = path + " is not a regular file", .errnum = EISDIR});
  return file;
}

// A file with no name, on the filesystem that `path` will be on if that can hold one.
Result<Fd> make_draft(const std::string& path) {
  std::string folder = parent_path(path);
  while (!exists(folder)) folder = parent_path(folder);
  auto draft = open_file(folder, O_RDWR | O_TMPFILE);
  return draft ? std::move(draft) : open_file("/", O_RDWR | O_TMPFILE);
}

Result<> rename_over(int draft, const std::string& path) {
  const std::string passing = fmt::format("{}/.mayfly-upload-{}", parent_path(path), random_hex(6));
  TRY(check(::linkat(draft, "", AT_FDCWD, passing.c_str(), AT_EMPTY_PATH), "cannot create {}", path));
  auto renamed = check(::rename(passing.c_str(), path.c_str()), "cannot replace {}", path);
  if (renamed) return {};
  ::unlink(passing.c_str());
  return Failure(renamed.error());
}

// The space is taken first, so that a full disk leaves the old content whole.
Result<> copy_over(int draft, const std::string& path, mode_t mode, const User& user) {
  const Fd file = TRY(open_regular(path, O_WRONLY | O_CREAT, mode));
  TRY(check(::fchown(file.get(), user.uid, user.gid), "cannot give {} to the task's user", path));
  const off_t size = ::lseek(draft, 0, SEEK_END);
  if (size > 0 && ::fallocate(file.get(), FALLOC_FL_KEEP_SIZE, 0, size) != 0 && errno == ENOSPC)
    return fail_errno("cannot write {}", path);
  TRY(send_whole_file(draft, file.get(), path));
  TRY(check(::ftruncate(file.get(), size), "cannot write {}", path));
  return {};
}

Result<> put_in_place(int draft, const std::string& path, mode_t new_mode, const User& user) {
  TRY(make_folders_for(user, parent_path(path)));
  struct stat old {};
  const bool replaces = ::lstat(path.c_str(), &old) == 0;
  const mode_t mode = (replaces && S_ISREG(old.st_mode) ? old.st_mode : new_mode) & 0777;
  TRY(check(::fchown(draft, user.uid, user.gid), "cannot give {} to the task's user", path));
  TRY(check(::fchmod(draft, mode), "cannot set the mode of {}", path));
  // A rename would part a file from its other names, and cannot replace one that is mounted by itself.
  const bool stands_alone = !replaces || (S_ISREG(old.st_mode) && old.st_nlink == 1);
  if (stands_alone && rename_over(draft, path)) return {};
  return copy_over(draft, path, mode, user);
}

}  // namespace

Result<> make_folders_for(const User& user, const std::string& path) {
  if (exists(path)) return {};
  TRY(make_folders_for(user, parent_path(path)));
  TRY(make_directories(path, 0755));
  TRY(check(::chown(path.c_str(), user.uid, user.gid), "cannot give {} to the task's user", path));
  return {};
}

Result<> send_file(int socket, const std::string& path) {
  const Fd file = TRY(open_regular(path, O_RDONLY));
  std::string chunk(max_chunk_size, '\0');
  while (const std::size_t count = TRY(read_some(file.get(), chunk))) {
    TRY(send_frame(socket, Kind::output, {chunk.data(), count}));
  }
  return send_frame(socket, Kind::done);
}

Result<> receive_file(int socket, const PutFile& request, const User& user) {
  const std::string path = real_path(request.path).value_or(request.path);
  if (exists(path)) TRY(open_regular(path, O_PATH));
  const Fd draft = TRY(make_draft(path));
  FrameReader reader;
  for (;;) {
    const Frame frame = TRY(reader.read(socket));
    if (frame.kind == Kind::input_end) break;
    if (frame.kind != Kind::input) return unexpected(frame);
    if (auto written = write_all(draft.get(), frame.payload); !written)
      return in_context(path, written.error());
  }
  TRY(put_in_place(draft.get(), path, request.mode, user));
  return send_frame(socket, Kind::done);
}

Result<> send_tree(int socket, const std::string& path) {
  const std::string real = TRY(real_path(path));
  const bool is_folder = exists(real + "/.");
  const Fd folder = TRY(open_file(is_folder ? real : parent_path(real), O_RDONLY | O_DIRECTORY));
  TRY(send_frame(socket, Kind::done, is_folder ? "" : file_name(path)));
  // The stream has its own record of a failure.
  (void)(is_folder ? stream_changes(folder.get(), -1, -1, socket)
                   : stream_entry(folder.get(), file_name(real), file_name(path), socket));
  return {};
}

Result<> receive_update(int socket, const UpdateTarget& target, int mount, MoveTracker* moves,
                        const User& user) {
  Fd folder;
  if (!target.mount) {
    const bool is_new = !exists(target.folder);
    TRY(make_folders_for(user, target.folder));
    folder = TRY(open_file(target.folder, O_RDONLY | O_DIRECTORY));
    if (is_new) TRY(check(::fchmod(folder.get(), target.mode), "cannot set the mode of {}", target.folder));
  }
  const std::string in_the_way =
      TRY(apply_update(folder ? folder.get() : mount, socket, user, target.in_place, moves));
  return send_frame(socket, in_the_way.empty() ? Kind::done : Kind::entry, in_the_way);
}

}  // namespace mayfly::agent

#include "agent/transfer.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"

namespace mayfly::agent {
namespace {

// A pipe or a device could keep the request waiting for ever.
Result<Fd> open_regular(const std::string& path, int flags, mode_t mode = 0) {
  Fd file = TRY(open_file(path, flags | O_NONBLOCK | O_NOCTTY, mode));
  struct stat status {};
  TRY(check(::fstat(file.get(), &status), "cannot inspect {}", path));
  if (!S_ISREG(status.st_mode))
    return Failure(Error{.message = path + " is not a regular file", .errnum = EISDIR});
  return file;
}

Result<> make_folders_for(const User& user, const std::string& path) {
  if (exists(path)) return {};
  TRY(make_folders_for(user, parent_path(path)));
  TRY(make_directories(path, 0755));
  TRY(check(::chown(path.c_str(), user.uid, user.gid), "cannot give {} to the task's user", path));
  return {};
}

}  // namespace

Result<> send_file(int socket, const std::string& path) {
  const Fd file = TRY(open_regular(path, O_RDONLY));
  std::string chunk(max_chunk_size, '\0');
  while (const std::size_t count = TRY(read_some(file.get(), chunk))) {
    TRY(send_frame(socket, Kind::output, {chunk.data(), count}));
  }
  return send_frame(socket, Kind::done);
}

Result<> receive_file(int socket, const PutFile& request, const User& user) {
  const std::string& path = request.path;
  TRY(make_folders_for(user, parent_path(path)));
  const Fd file = TRY(open_regular(path, O_WRONLY | O_CREAT | O_TRUNC, request.mode & 0777));
  TRY(check(::fchown(file.get(), user.uid, user.gid), "cannot give {} to the task's user", path));
  FrameReader reader;
  for (;;) {
    const Frame frame = TRY(reader.read(socket));
    if (frame.kind != Kind::input) return send_frame(socket, Kind::done);
    if (auto written = write_all(file.get(), frame.payload); !written)
      return in_context(path, written.error());
  }
}

}  // namespace mayfly::agent

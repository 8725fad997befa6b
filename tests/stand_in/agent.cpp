#include "tests/stand_in/agent.h"

#include <sys/socket.h>
#include <unistd.h>

#include <filesystem>

#include "agent/file_requests.h"
#include "agent/mounts/changes.h"
#include "agent/transfer.h"
#include "lib/base/files.h"
#include "lib/base/process.h"
#include "workspace/paths.h"

namespace mayfly::stand_in {

using namespace agent;

Guest::~Guest() { (void)remove_tree(folder_); }

void Guest::set_paused(bool is_paused) {
  const std::lock_guard lock(mutex_);
  is_paused_ = is_paused;
  changed_.notify_all();
}

void Guest::kill() {
  const std::lock_guard lock(mutex_);
  is_alive_ = false;
  for (const int socket : sockets_) ::shutdown(socket, SHUT_RDWR);
  changed_.notify_all();
}

bool Guest::is_alive() {
  const std::lock_guard lock(mutex_);
  return is_alive_;
}

// What lies outside the mounts is in the folder `root`.
std::string Guest::on_host(const std::string& guest_path) {
  const std::lock_guard lock(mutex_);
  for (std::size_t mount = mounts_.size(); mount-- > 0;) {
    if (const auto inside = workspace::path_under(guest_path, mounts_[mount].path))
      return fmt::format("{}/merged{}/{}", folder_, mount, *inside);
  }
  return folder_ + "/root" + guest_path;
}

// With no overlay, the inodes of the disk say nothing of the copy's. So a new tracker is shown every entry.
MoveTracker& Guest::moves_in(std::size_t mount) {
  const std::lock_guard lock(mutex_);
  const auto [tracker, is_new] = moves_.try_emplace(mount);
  const std::string root = fmt::format("{}/merged{}/", folder_, mount);
  std::error_code failure;
  for (std::filesystem::recursive_directory_iterator next(root, failure), end; is_new && next != end;
       next.increment(failure))
    tracker->second.note(AT_FDCWD, next->path(), next->path().string().substr(root.size()));
  return tracker->second;
}

// The command runs on the host, in the folder that stands for its working folder. It gets no input.
Result<> Guest::run_command(int socket, const Exec& exec) {
  const std::string folder = on_host(exec.directory);
  TRY(make_directories(folder));
  Pipe output = TRY(make_pipe());
  Command command{
      .argv = {"env", "-C", folder}, .fds = {-1, output.write_end.get(), STDERR_FILENO}, .env = exec.env};
  command.argv.insert(command.argv.end(), exec.argv.begin(), exec.argv.end());
  Process process = TRY(Process::spawn(command));
  output.write_end.reset();
  if (!exec.id.empty()) TRY(send_frame(socket, Kind::started, encode(process.pid())));
  const std::string printed = TRY(read_to_end(output.read_end.get(), max_chunk_size));
  if (!printed.empty()) TRY(send_frame(socket, Kind::output, printed));
  return send_frame(socket, Kind::exit, encode(Exit{static_cast<std::uint8_t>(TRY(process.wait()))}));
}

Result<> Guest::answer(int socket, const Frame& request) {
  const User user{::getuid(), ::getgid()};
  const auto open_layer = [&](const char* name, std::size_t mount) {
    return open_file(fmt::format("{}/{}{}", folder_, name, mount), O_RDONLY | O_DIRECTORY);
  };
  switch (request.kind) {
    case Kind::claim:
    case Kind::renew: {
      if (exists(folder_ + "/mute")) return fail("the stand-in is mute");
      auto mounts = TRY(decode<Claim>(request.payload)).mounts;
      for (std::size_t mount = 0; mount < mounts.size(); ++mount) moves_in(mount);
      std::unique_lock lock(mutex_);
      mounts_ = std::move(mounts);
      lock.unlock();
      TRY(send_frame(socket, Kind::done));
      // The deadlines follow.
      return read_to_end(socket, SIZE_MAX).map([](const std::string&) {});
    }
    case Kind::exec: return run_command(socket, TRY(decode<Exec>(request.payload)));
    case Kind::some_changes: {
      const auto asked = TRY(decode<SomeChangesRequest>(request.payload));
      return stream_changes(TRY(open_layer("merged", asked.mount)).get(),
                            TRY(open_layer("lower", asked.mount)).get(), -1, socket, asked.known,
                            TRY(LeftOut::decode(asked.left_out)), asked.names_only, &moves_in(asked.mount));
    }
    case Kind::count_activity: {
      std::vector<Fd> folders;
      std::vector<int> layers;
      while (auto folder = open_layer("merged", layers.size()))
        layers.push_back(folders.emplace_back(*std::move(folder)).get());
      return send_frame(socket, Kind::entry, encode(TRY(activity_.count(layers))));
    }
    case Kind::update: {
      auto target = TRY(decode<UpdateTarget>(request.payload));
      target.folder = on_host(target.folder);
      const Fd mount = target.mount ? TRY(open_layer("merged", *target.mount)) : Fd();
      return receive_update(socket, target, mount.get(), target.mount ? &moves_in(*target.mount) : nullptr,
                            user);
    }
    case Kind::get_file: return send_file(socket, on_host(request.payload));
    case Kind::put_file: {
      auto file = TRY(decode<PutFile>(request.payload));
      file.path = on_host(file.path);
      return receive_file(socket, file, user);
    }
    case Kind::file_request: {
      auto asked = TRY(decode<FileRequest>(request.payload));
      asked.path = on_host(asked.path);
      asked.target = on_host(asked.target);
      return serve_file_request(socket, asked, user);
    }
    case Kind::stop_tasks:
    case Kind::freeze:
    case Kind::thaw:
    case Kind::set_clock: return send_frame(socket, Kind::done);
    default: return fail("the stand-in does not serve this request");
  }
}

void Guest::serve(Fd socket) {
  std::unique_lock lock(mutex_);
  if (!is_alive_) return;
  sockets_.insert(socket.get());
  lock.unlock();
  const auto request = FrameReader(max_request_size).read(socket.get());
  lock.lock();
  changed_.wait(lock, [&] { return !is_paused_ || !is_alive_; });
  lock.unlock();
  if (const auto served = request && is_alive() ? answer(socket.get(), *request) : Result<>(); !served) {
    const Error& error = served.error();
    (void)send_frame(socket.get(), Kind::failure, encode(Fault{error.message, error.errnum, error.kind}));
  }
  lock.lock();
  sockets_.erase(socket.get());
}

}  // namespace mayfly::stand_in

#include "pool/server/server.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/api/refusal.h"
#include "lib/base/unix_socket.h"
#include "pool/wiping.h"

namespace mayfly::pool {
namespace {

Result<> clear_dead_socket(const std::string& path) {
  struct stat status {};
  if (::lstat(path.c_str(), &status) != 0) return {};
  if (!S_ISSOCK(status.st_mode)) return fail("cannot listen on {}: it exists and is not a socket", path);
  const auto other = connect_unix(path);
  if (other || other.error().errnum != ECONNREFUSED) return fail("cannot listen on {}: it is in use", path);
  TRY(check(::unlink(path.c_str()), "cannot remove the old socket {}", path));
  return {};
}

void turn_away(int socket, ErrorKind kind, const std::string& why) {
  mayfly::turn_away(socket, api::error_response({.message = why, .kind = kind}));
}

}  // namespace

Result<Listener> Listener::open(const std::string& path) {
  Listener listener;
  if (path.starts_with("fd:")) {
    const int fd = parse_number<int>(path.substr(3)).value_or(-1);
    int listens = 0;
    socklen_t size = sizeof listens;
    ::getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size);
    if (listens == 0) return fail("--socket: {} is not a listening socket", path);
    listener.socket_.reset(fd);
    TRY(set_nonblocking(fd));
    return listener;
  }
  TRY(clear_dead_socket(path));
  const mode_t mask = ::umask(0177);
  auto socket = listen_unix(path);
  ::umask(mask);
  listener.socket_ = TRY(std::move(socket));
  listener.path_ = path;
  struct stat status {};
  if (::lstat(path.c_str(), &status) == 0) listener.inode_ = status.st_ino;
  return listener;
}

Listener::~Listener() {
  struct stat status {};
  if (socket_ && ::lstat(path_.c_str(), &status) == 0 && status.st_ino == inode_) ::unlink(path_.c_str());
}

bool Server::accept_clients(int listener) {
  while (Fd socket{::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK)}) {
    if (peer_is_same_user(socket.get())) {
      admit(std::move(socket), "");
    } else {
      turn_away(socket.get(), ErrorKind::forbidden, "this pool is another user's");
    }
  }
  return errno == EAGAIN;
}

// The gateway faces the network, so it is not trusted to be the pool's own user: a name is never empty.
bool Server::accept_tenants(int channel) {
  std::array<char, 256> name;
  std::vector<Fd> sockets;
  const auto size = receive_with_fds(channel, name, sockets);
  if (size && *size == 0) return false;
  if (size && sockets.size() == 1 && set_nonblocking(sockets[0].get()))
    admit(std::move(sockets[0]), {name.data(), *size});
  return true;
}

void Server::admit(Fd socket, const std::string& tenant) {
  const std::lock_guard lock(mutex_);
  const bool is_tenant = !tenant.empty() && tenant != api::metrics_reader;
  const auto room = pool_.ledger().take_connection(is_tenant ? tenant : "");
  if (!room && tenant.empty())
    return turn_away(socket.get(), ErrorKind::unavailable, "the pool has too many connections");
  if (!room) return turn_away(socket.get(), room.error().kind, room.error().message);
  const auto client = clients_.emplace(clients_.end(), std::move(socket), tenant);
  try {
    std::thread([this, client, room = *room]() mutable {
      serve(*client);
      room.reset();
      const std::lock_guard leaving(mutex_);
      clients_.erase(client);
      changed_.notify_all();
    }).detach();
  } catch (const std::system_error&) {
    turn_away(client->socket(), ErrorKind::unavailable, "the pool cannot start another thread");
    clients_.erase(client);
  }
}

void Server::serve(Connection& client) {
  const auto count = [&](int change) {
    const std::lock_guard lock(mutex_);
    answering_ += change;
    changed_.notify_all();
  };
  while (client.wait_for_request()) {
    count(1);
    serve_request(pool_, client);
    wipe_stack();
    count(-1);
  }
  client.linger();
}

void Server::close(Deadline deadline) {
  std::unique_lock lock(mutex_);
  changed_.wait_until(lock, deadline, [&] { return answering_ == 0; });
  for (const Connection& client : clients_) client.break_off();
  changed_.wait(lock, [&] { return clients_.empty(); });
}

}  // namespace mayfly::pool

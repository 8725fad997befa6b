#include "lib/base/unix_socket.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "lib/base/files.h"

namespace mayfly {
namespace {

constexpr int socket_type = SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK;

struct ControlBuffer {
  alignas(cmsghdr) std::array<char, CMSG_SPACE(max_passed_fds * sizeof(int))> bytes{};
};

// A new socket on which `attach` (bind or connect) succeeded.
Result<Fd> attach_socket(const std::string& path, int (*attach)(int, const sockaddr*, socklen_t),
                         std::string_view verb) {
  sockaddr_un address{.sun_family = AF_UNIX};
  std::string short_path = path;
  Fd folder;
  if (path.size() >= sizeof address.sun_path) {
    folder = TRY(open_file(parent_path(path), O_PATH | O_DIRECTORY));
    short_path = fmt::format("/proc/self/fd/{}/{}", folder.get(), file_name(path));
  }
  if (path.empty() || path.find('\0') != std::string::npos || short_path.size() >= sizeof address.sun_path) {
    return fail("cannot {} '{}': a socket's name must be 1 to 80 characters", verb, path);
  }
  short_path.copy(address.sun_path, short_path.size());
  Fd socket = TRY(own(::socket(AF_UNIX, socket_type, 0), "cannot create a socket"));
  TRY(check(attach(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), "cannot {} {}",
            verb, path));
  return socket;
}

}  // namespace

Result<Fd> listen_unix(const std::string& path) {
  Fd socket = TRY(attach_socket(path, ::bind, "listen on"));
  TRY(check(::listen(socket.get(), SOMAXCONN), "cannot listen on {}", path));
  return socket;
}

Result<Fd> connect_unix(const std::string& path) { return attach_socket(path, ::connect, "connect to"); }

Result<std::pair<Fd, Fd>> make_socket_pair() {
  std::array<int, 2> ends{};
  TRY(check(::socketpair(AF_UNIX, socket_type, 0, ends.data()), "cannot create a socket pair"));
  return std::pair(Fd(ends[0]), Fd(ends[1]));
}

Result<> send_all(int socket, std::string_view bytes, std::span<const int> fds, Deadline deadline) {
  if (fds.size() > max_passed_fds) return fail("cannot pass more than {} descriptors", max_passed_fds);
  while (!bytes.empty()) {
    iovec data{const_cast<char*>(bytes.data()), bytes.size()};
    msghdr message{.msg_iov = &data, .msg_iovlen = 1};
    ControlBuffer control;
    if (!fds.empty()) {
      message.msg_control = control.bytes.data();
      message.msg_controllen = CMSG_SPACE(fds.size_bytes());
      cmsghdr* header = CMSG_FIRSTHDR(&message);
      header->cmsg_len = CMSG_LEN(fds.size_bytes());
      header->cmsg_level = SOL_SOCKET;
      header->cmsg_type = SCM_RIGHTS;
      std::memcpy(CMSG_DATA(header), fds.data(), fds.size_bytes());
    }
    const ssize_t sent = TEMP_FAILURE_RETRY(::sendmsg(socket, &message, MSG_NOSIGNAL));
    if (sent >= 0) {
      bytes.remove_prefix(sent);
      fds = {};
    } else if (errno == EAGAIN) {
      TRY(wait_for(socket, POLLOUT, deadline));
    } else {
      return fail_errno("cannot send");
    }
  }
  return {};
}

Result<std::size_t> receive_with_fds(int socket, std::span<char> buffer, std::vector<Fd>& fds) {
  iovec data{buffer.data(), buffer.size()};
  ControlBuffer control;
  msghdr message{.msg_iov = &data,
                 .msg_iovlen = 1,
                 .msg_control = control.bytes.data(),
                 .msg_controllen = control.bytes.size()};
  const ssize_t count = TRY(check(
      TEMP_FAILURE_RETRY(::recvmsg(socket, &message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT)), "cannot receive"));
  for (cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr; header = CMSG_NXTHDR(&message, header)) {
    if (header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS) continue;
    for (std::size_t at = 0; CMSG_LEN(at + sizeof(int)) <= header->cmsg_len; at += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(header) + at, sizeof fd);
      fds.emplace_back(fd);
    }
  }
  if ((message.msg_flags & MSG_CTRUNC) != 0) return fail("cannot receive all the descriptors that were sent");
  return static_cast<std::size_t>(count);
}

bool peer_is_same_user(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return ::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == ::geteuid();
}

}  // namespace mayfly

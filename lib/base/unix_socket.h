// Unix stream sockets, and passing descriptors over them.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "lib/base/fd.h"

namespace mayfly {

inline constexpr std::size_t max_passed_fds = 64;

// All sockets here are non-blocking. A path past the kernel's 107 bytes works where /proc is mounted.
Result<Fd> listen_unix(const std::string& path);
Result<Fd> connect_unix(const std::string& path);
Result<std::pair<Fd, Fd>> make_socket_pair();

// Sends all the bytes, with the descriptors attached to the first. Raises no SIGPIPE.
Result<> send_all(int socket, std::string_view bytes, std::span<const int> fds = {},
                  Deadline deadline = no_deadline);

// One read, which fails with EAGAIN rather than wait. Descriptors that came with it are appended.
Result<std::size_t> receive_with_fds(int socket, std::span<char> buffer, std::vector<Fd>& fds);

bool peer_is_same_user(int socket);

}  // namespace mayfly

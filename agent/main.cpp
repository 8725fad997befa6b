// mayfly-agent: the guest's PID 1. It is static and comes in the initramfs, so any image works unchanged.
// Requests are served by threads rather than children, since no task can kill PID 1.

#include <sys/socket.h>
// This header must come after <sys/socket.h>, whose types it uses.
#include <linux/vm_sockets.h>
#include <malloc.h>
#include <poll.h>
#include <sys/reboot.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <thread>

#include "agent/guest.h"

namespace mayfly::agent {
namespace {

Result<Fd> listen_for_host() {
  Fd listener =
      TRY(own(::socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "cannot use vsock"));
  const sockaddr_vm address{.svm_family = AF_VSOCK, .svm_port = vsock_port, .svm_cid = VMADDR_CID_ANY};
  TRY(check(::bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address),
            "cannot bind"));
  TRY(check(::listen(listener.get(), SOMAXCONN), "cannot listen"));
  return listener;
}

Result<Fd> watch_children() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  ::sigprocmask(SIG_BLOCK, &signals, nullptr);
  return own(::signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK), "cannot watch for children");
}

// Orphans become the main thread's children; __WNOTHREAD leaves each task to the thread that started it.
void reap_orphans(int signals) {
  signalfd_siginfo signal{};
  if (::read(signals, &signal, sizeof signal) < 0) return;
  while (::waitpid(-1, nullptr, WNOHANG | __WNOTHREAD) > 0) {
  }
}

void accept_request(int listener, Guest& guest) {
  Fd connection(::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!connection) return;
  try {
    std::thread([&guest, socket = std::move(connection)] {
      const auto served = guest.serve(socket.get());
      if (!served && served.error().errnum != EPIPE) report("mayfly-agent", served.error());
    }).detach();
  } catch (const std::exception& error) {
    report("mayfly-agent", Error{error.what()});
  }
}

Result<> run() {
  ::signal(SIGPIPE, SIG_IGN);
  ::mallopt(M_ARENA_MAX, 1);
  static Guest guest;
  TRY(guest.become_ready());
  const Fd children = TRY(watch_children());
  std::thread(&Guest::keep_reclaiming, &guest).detach();  // once SIGCHLD is blocked
  const Fd listener = TRY(listen_for_host());
  TRY(write_all(STDOUT_FILENO, fmt::format("{}\n", ready_line)));
  for (;;) {
    std::array<pollfd, 2> fds{{{listener.get(), POLLIN}, {children.get(), POLLIN}}};
    ::poll(fds.data(), fds.size(), -1);
    if (fds[0].revents != 0) accept_request(listener.get(), guest);
    if (fds[1].revents != 0) reap_orphans(children.get());
  }
}

}  // namespace
}  // namespace mayfly::agent

int main() {
  if (::getpid() != 1) {
    mayfly::report("mayfly-agent", {"this program runs only as a guest's PID 1"});
    return 125;
  }
  mayfly::report("mayfly-agent", mayfly::agent::run().error());
  ::reboot(RB_AUTOBOOT);
}

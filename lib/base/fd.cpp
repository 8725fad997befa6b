#include "lib/base/fd.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>

#include "lib/base/units.h"

namespace mayfly {

void Fd::reset(int fd) {
  const int saved = errno;
  if (fd_ >= 0) ::close(fd_);
  errno = saved;
  fd_ = fd;
}

Result<Fd> open_at(int directory, const std::string& path, int flags, mode_t mode) {
  return own(TEMP_FAILURE_RETRY(::openat(directory, path.c_str(), flags | O_CLOEXEC, mode)), "cannot open {}",
             path);
}

Result<Fd> open_file(const std::string& path, int flags, mode_t mode) {
  return open_at(AT_FDCWD, path, flags, mode);
}

Result<Fd> duplicate(int fd) { return own(::fcntl(fd, F_DUPFD_CLOEXEC, 3), "cannot copy a descriptor"); }

Result<Fd> make_memory_file(const char* name, std::string_view content) {
  Fd file = TRY(own(::memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING), "cannot create a memory file"));
  TRY(write_all_at(file.get(), content, 0));
  return file;
}

Result<struct stat> status_of(int fd, std::string_view name) {
  struct stat status {};
  TRY(check(::fstat(fd, &status), "cannot examine {}", name));
  return status;
}

Result<Pipe> make_pipe() {
  std::array<int, 2> ends{};
  TRY(check(::pipe2(ends.data(), O_CLOEXEC), "cannot create a pipe"));
  return Pipe{Fd(ends[0]), Fd(ends[1])};
}

Result<Fd> make_event() { return own(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot create an eventfd"); }

void signal_event(int event) { ::eventfd_write(event, 1); }

void clear_event(int event) {
  eventfd_t count = 0;
  ::eventfd_read(event, &count);
}

Result<> set_nonblocking(int fd) {
  const int flags = TRY(check(::fcntl(fd, F_GETFL), "cannot read a descriptor's flags"));
  TRY(check(::fcntl(fd, F_SETFL, flags | O_NONBLOCK), "cannot make a descriptor non-blocking"));
  return {};
}

Result<> wait_for(int fd, short events, const WaitLimit& limit) {
  std::array<pollfd, 2> watched{{{fd, events}, {limit.cancel_event, POLLIN}}};
  // A deadline that is weeks away is more than one poll() can wait for.
  do {
    TRY(check(TEMP_FAILURE_RETRY(::poll(watched.data(), watched.size(), poll_timeout(limit.deadline))),
              "cannot wait"));
    if (watched[0].revents != 0) return {};
    if (watched[1].revents != 0) return Failure(Error{.message = "cancelled", .errnum = ECANCELED});
  } while (Clock::now() < limit.deadline);
  return Failure(Error{.message = "timed out", .errnum = ETIMEDOUT});
}

Result<> wait_for(int fd, short events, Deadline deadline) {
  return wait_for(fd, events, WaitLimit{deadline});
}

Result<std::size_t> read_some(int fd, std::span<char> buffer, Deadline deadline) {
  if (deadline != no_deadline) {
    // A peer that never stops sending must not outlast the deadline either.
    if (Clock::now() >= deadline) return Failure(Error{.message = "timed out", .errnum = ETIMEDOUT});
    TRY(wait_for(fd, POLLIN, deadline));
  }
  for (;;) {
    const ssize_t count = TEMP_FAILURE_RETRY(::read(fd, buffer.data(), buffer.size()));
    if (count >= 0) return static_cast<std::size_t>(count);
    if (errno != EAGAIN) return fail_errno("cannot read");
    TRY(wait_for(fd, POLLIN, deadline));
  }
}

Result<> read_exact(int fd, std::span<char> buffer, Deadline deadline) {
  while (!buffer.empty()) {
    const std::size_t count = TRY(read_some(fd, buffer, deadline));
    if (count == 0) return Failure(Error{.message = "the stream ended early", .errnum = EPIPE});
    buffer = buffer.subspan(count);
  }
  return {};
}

Result<> write_all(int fd, std::string_view bytes, Deadline deadline) {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(::write(fd, bytes.data(), bytes.size()));
    if (count >= 0) {
      bytes.remove_prefix(count);
    } else if (errno == EAGAIN) {
      TRY(wait_for(fd, POLLOUT, deadline));
    } else {
      return fail_errno("cannot write");
    }
  }
  return {};
}

Result<> write_all_at(int fd, std::string_view bytes, std::uint64_t offset) {
  while (!bytes.empty()) {
    // The VMM's filter allows only this form of the call.
    const iovec chunk{const_cast<char*>(bytes.data()), bytes.size()};
    const ssize_t count =
        TRY(check(TEMP_FAILURE_RETRY(::pwritev(fd, &chunk, 1, static_cast<off_t>(offset))), "cannot write"));
    bytes.remove_prefix(count);
    offset += count;
  }
  return {};
}

Result<std::string> read_to_end(int fd, std::size_t limit, Deadline deadline) {
  std::string all;
  std::array<char, 16384> chunk;
  while (const std::size_t count = TRY(read_some(fd, chunk, deadline))) {
    if (count > limit - all.size()) {
      return Failure(Error{.message = "it is larger than " + format_size(limit), .errnum = EFBIG});
    }
    all.append(chunk.data(), count);
  }
  return all;
}

}  // namespace mayfly

// Owned file descriptors, and whole reads and writes on them.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "lib/base/deadline.h"
#include "lib/base/result.h"

namespace mayfly {

// Is given a stream of bytes, a chunk at a time.
using TakeBytes = std::function<Result<>(std::string_view)>;
// Gives such a stream, and an empty chunk at its end.
using NextBytes = std::function<Result<std::string>()>;

class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(other.release()) {}
  Fd& operator=(Fd&& other) noexcept {
    reset(other.release());
    return *this;
  }
  ~Fd() { reset(); }

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  int release() { return std::exchange(fd_, -1); }
  void reset(int fd = -1);

 private:
  int fd_ = -1;
};

// Owns what a system call returned, or fails with the message and errno.
template <typename... Args>
[[nodiscard]] Result<Fd> own(long fd, fmt::format_string<Args...> format, Args&&... args) {
  if (fd < 0) return make_failure(errno, format, fmt::make_format_args(args...));
  return Fd(static_cast<int>(fd));
}

// Every descriptor made here is close-on-exec.
Result<Fd> open_at(int directory, const std::string& path, int flags, mode_t mode = 0600);
Result<Fd> open_file(const std::string& path, int flags, mode_t mode = 0600);
Result<Fd> duplicate(int fd);

// A file that lives in memory, with this content. Its position is at its start.
Result<Fd> make_memory_file(const char* name, std::string_view content = {});

// `name` is for the error.
Result<struct stat> status_of(int fd, std::string_view name = "a file");

struct Pipe {
  Fd read_end;
  Fd write_end;
};
Result<Pipe> make_pipe();

// A non-blocking eventfd, and how to ring and silence it.
Result<Fd> make_event();
void signal_event(int event);
void clear_event(int event);

Result<> set_nonblocking(int fd);

// Waits for one of these poll events, or for the descriptor to hang up. Fails with ETIMEDOUT at the
// deadline, and with ECANCELED if the wait is cancelled while the descriptor is not ready.
Result<> wait_for(int fd, short events, const WaitLimit& limit);
Result<> wait_for(int fd, short events, Deadline deadline);
// Whether a wait ended because of its WaitLimit.
inline bool reached_wait_limit(const Error& error) {
  return error.errnum == ETIMEDOUT || error.errnum == ECANCELED;
}

// These retry after signals and wait on non-blocking descriptors. A write keeps its deadline
// only on a non-blocking descriptor. read_some() returns 0 at the end of the stream.
Result<std::size_t> read_some(int fd, std::span<char> buffer, Deadline deadline = no_deadline);
Result<> read_exact(int fd, std::span<char> buffer, Deadline deadline = no_deadline);
Result<> write_all(int fd, std::string_view bytes, Deadline deadline = no_deadline);
Result<> write_all_at(int fd, std::string_view bytes, std::uint64_t offset);

// Fails with EFBIG past the limit.
Result<std::string> read_to_end(int fd, std::size_t limit, Deadline deadline = no_deadline);

}  // namespace mayfly

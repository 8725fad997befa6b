#include "cli/streams.h"

#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "lib/base/terminal.h"

namespace mayfly::cli {

Result<> print_text(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) < text.size())
    return fail_errno("cannot write to stdout");
  return {};
}

Result<> print_line(const std::string& line) { return print_text(line + "\n"); }

Result<> flush_lines() {
  if (std::fflush(stdout) == EOF) return fail_errno("cannot write to stdout");
  return {};
}

void print_timings(const Timings& timings) {
  const auto print = [](std::string_view name, Clock::duration took) {
    tell_user(fmt::format("{:18}{:9.1f} ms", name, std::chrono::duration<double, std::milli>(took).count()));
  };
  Clock::duration total{};
  for (const auto& [name, took] : timings.phases) {
    print(name, took);
    total += took;
  }
  print("total", total);
}

agent::WindowSize guest_window() {
  const winsize size = window_size();
  return {size.ws_row, size.ws_col};
}

// Setting O_NONBLOCK on the inherited descriptors would affect every process that shares them. So a pipe is
// reopened as non-blocking, and anything else that can stall is written in small chunks.
OutputWriter::OutputWriter() {
  int fd = STDOUT_FILENO;
  for (Target& target : targets_) {
    struct stat status {};
    ::fstat(fd, &status);
    if (S_ISFIFO(status.st_mode)) {
      target.reopened.reset(
          ::open(fmt::format("/proc/self/fd/{}", fd).c_str(), O_WRONLY | O_NONBLOCK | O_CLOEXEC));
    }
    const bool may_stall = S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode) || ::isatty(fd) != 0;
    if (may_stall && !target.reopened) target.safe_size = PIPE_BUF;
    target.fd = target.reopened ? target.reopened.get() : fd;
    ++fd;
  }
}

Result<> OutputWriter::write(Stream stream, std::string_view bytes, const WaitLimit& limit) {
  return write_from(stream, bytes, limit);
}

Result<> OutputWriter::write_from(Stream stream, std::string_view& bytes, const WaitLimit& limit) {
  const Target& target = targets_[stream == Stream::output ? 0 : 1];
  while (!bytes.empty()) {
    TRY(wait_for(target.fd, POLLOUT, limit));
    const ssize_t count = ::write(target.fd, bytes.data(), std::min(bytes.size(), target.safe_size));
    if (count < 0 && errno != EAGAIN && errno != EINTR) {
      const Failure failure =
          fail_errno("cannot write the task's {}", stream == Stream::output ? "stdout" : "stderr");
      if (failure.value().errnum != EPIPE) status_ = failure;
      return failure;
    }
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
  }
  return {};
}

void forward_input(std::function<Result<>(std::string_view)> send, std::function<void()> end) {
  std::thread([send = std::move(send), end = std::move(end)] {
    std::string chunk(agent::max_chunk_size, '\0');
    while (const std::size_t count = read_some(STDIN_FILENO, chunk).value_or(0)) {
      if (!send({chunk.data(), count})) return;
    }
    end();
  }).detach();
}

SignalListener::SignalListener(const Signals& signals, std::function<void(int)> handler)
    : stop_(make_event().value_or(Fd())), thread_([this, &signals, handler = std::move(handler)] {
        while (stop_ && wait_for(signals.fd(), POLLIN, {no_deadline, stop_.get()})) {
          while (const auto signal = signals.take()) handler(static_cast<int>(signal->ssi_signo));
        }
      }) {}

SignalListener::~SignalListener() { signal_event(stop_.get()); }

Result<ResultFile> ResultFile::open(const std::string& path) {
  if (path.empty()) return ResultFile();
  Fd file = TRY(open_file(path, O_WRONLY | O_CREAT | O_TRUNC, 0666));
  return ResultFile{path, std::move(file)};
}

Result<> ResultFile::write(std::string_view record) const {
  const auto written = file ? write_all(file.get(), record) : Result<>();
  return written ? written : in_context(path, written.error());
}

}  // namespace mayfly::cli

#include "sandbox/machine/console.h"

#include <array>
#include <csignal>

#include "agent/protocol.h"
#include "lib/base/text.h"

namespace mayfly {

Console::Console(Fd pipe) : reader_([this, fd = std::move(pipe)] { drain(fd.get()); }) {}

void Console::drain(int pipe) {
  // Block all signals, or one that the owner's threads block could land on this one and end the process.
  sigset_t all;
  sigfillset(&all);
  ::pthread_sigmask(SIG_BLOCK, &all, nullptr);

  constexpr std::size_t kept = 16384;
  std::array<char, 4096> chunk;
  for (bool open = true; open;) {
    const std::size_t count = read_some(pipe, chunk).value_or(0);
    const std::lock_guard lock(mutex_);
    tail_.append(chunk.data(), count);
    // Only the end is kept, so a guest cannot fill the host's memory by printing.
    if (tail_.size() > 2 * kept) tail_.erase(0, tail_.size() - kept);
    if (const auto at = ready_ ? std::string::npos : tail_.find(agent::ready_line); at != std::string::npos) {
      tail_.erase(0, at + agent::ready_line.size());
      ready_ = true;
      changed_.notify_all();
    }
    closed_ = count == 0;
    open = !closed_;
  }
  changed_.notify_all();
}

bool Console::wait_until_ready(Deadline deadline) {
  std::unique_lock lock(mutex_);
  changed_.wait_until(lock, deadline, [&] { return ready_ || closed_; });
  return ready_;
}

void Console::wait_until_closed(Deadline deadline) {
  std::unique_lock lock(mutex_);
  changed_.wait_until(lock, deadline, [&] { return closed_; });
}

std::string Console::last_lines(std::size_t count) {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> lines;
  for (const auto line : split_lines(tail_)) {
    if (!trim(line).empty()) lines.emplace_back(line.substr(0, 200));
  }
  // A panic's first line names the cause, and a long trace follows it.
  std::size_t first = lines.size() - std::min(count, lines.size());
  for (std::size_t i = 0; i < first; ++i) {
    if (lines[i].find("Kernel panic") != std::string::npos) first = i;
  }
  return join(std::span(lines).subspan(first, std::min(count, lines.size() - first)), "\n");
}

}  // namespace mayfly

#include "lib/base/duplex.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <memory>
#include <string_view>

namespace mayfly {
namespace {

class OneWay {
 public:
  OneWay(int source, int target) : source_(source), target_(target) {}

  bool is_open() const { return is_open_; }
  std::uint64_t carried() const { return carried_; }

  pollfd source_wait() const { return {is_open_ && pending_.empty() ? source_ : -1, POLLIN}; }

  // With no events, poll() still reports a target that has gone.
  pollfd target_wait() const {
    return {is_open_ ? target_ : -1, static_cast<short>(pending_.empty() ? 0 : POLLOUT)};
  }

  void advance(const pollfd& source, const pollfd& target) {
    if (source.revents != 0) read();
    if (!pending_.empty()) write();
    if ((target.revents & (POLLHUP | POLLERR)) != 0) is_open_ = false;
  }

 private:
  static constexpr std::size_t buffer_size = std::size_t{32} << 10;

  static bool can_retry() { return errno == EAGAIN || errno == EINTR; }

  void read() {
    const ssize_t count = ::recv(source_, buffer_.get(), buffer_size, 0);
    if (count > 0) {
      pending_ = {buffer_.get(), static_cast<std::size_t>(count)};
    } else if (count == 0 || !can_retry()) {
      ::shutdown(target_, SHUT_WR);
      is_open_ = false;
    }
  }

  void write() {
    const ssize_t count = ::send(target_, pending_.data(), pending_.size(), MSG_NOSIGNAL);
    if (count > 0) {
      pending_.remove_prefix(count);
      carried_ += count;
    } else if (!can_retry()) {
      pending_ = {};
      is_open_ = false;
    }
  }

  int source_;
  int target_;
  bool is_open_ = true;
  std::uint64_t carried_ = 0;
  std::unique_ptr<char[]> buffer_ = std::make_unique_for_overwrite<char[]>(buffer_size);
  std::string_view pending_;
};

}  // namespace

CarriedBytes carry_both_ways(int first, int second, int stop_event) {
  OneWay forth(first, second);
  OneWay back(second, first);
  while (forth.is_open() || back.is_open()) {
    std::array waits{forth.source_wait(), forth.target_wait(), back.source_wait(), back.target_wait(),
                     pollfd{stop_event, POLLIN}};
    ::poll(waits.data(), waits.size(), -1);
    if (waits[4].revents != 0) return {forth.carried(), back.carried(), true};
    forth.advance(waits[0], waits[1]);
    back.advance(waits[2], waits[3]);
  }
  return {forth.carried(), back.carried()};
}

}  // namespace mayfly

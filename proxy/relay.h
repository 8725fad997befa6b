// Moves a connection's bytes both ways, as far as its sockets allow without waiting.
#pragma once

#include <poll.h>

#include <array>
#include <string>

#include "proxy/decision.h"
#include "proxy/http_exchange.h"
#include "proxy/stream.h"

namespace mayfly::proxy {

class Relay {
 public:
  enum class State { waiting, busy, finished, broken };

  // Without an exchange the bytes pass untouched, and neither stream may have TLS.
  Relay(Stream& guest, Stream& server, HttpExchange* exchange, Record& record);
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  ~Relay();

  // Takes the bytes that were read from the guest before. The server has had the first `sent` of them.
  Result<> start_with(std::string_view opening, std::size_t sent);

  // Takes bytes for the server that the exchange has already passed.
  void start_with_checked(std::string bytes) { out_.pending = std::move(bytes); }

  // Does a fair share of work. Fails if the exchange refuses a message; `broken` is a peer's reset.
  Result<State> advance();

  // The events to wait for, on the guest's socket and on the server's.
  std::array<pollfd, 2> waits() const;
  bool half_closed() const { return out_.done || in_.done; }

 private:
  struct Flow {
    void drop(std::size_t count);  // of the pending bytes

    Stream& from;
    Stream& to;
    std::uint64_t& delivered;
    std::string pending;
    std::size_t skip = 0;
    short from_wait = 0;
    short to_wait = 0;
    bool ended = false;  // nothing more will be read
    bool done = false;   // nothing more will be written either
  };

  Progress read(Flow& flow, std::size_t room);
  Result<> step(Flow& flow);
  Result<> take(Flow& flow, std::string_view bytes);
  std::size_t deliver(Flow& flow, std::string_view bytes);

  HttpExchange* exchange_;
  Flow out_;
  Flow in_;
  std::size_t held_ = 0;  // this connection's part of what all of them have pending
  bool read_failed_ = false;
  bool write_failed_ = false;
};

}  // namespace mayfly::proxy

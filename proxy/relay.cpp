#include "proxy/relay.h"

#include "base/units.h"

namespace mayfly::proxy {
namespace {

constexpr int steps_per_turn = 32;

// What is parsed may have to wait in memory for a slow reader, so it is read in smaller pieces.
constexpr std::size_t parsed_piece = 32 * KiB;

// Every connection uses it, one step at a time on one thread.
std::array<char, 256 * KiB> scratch;

}  // namespace

Relay::Relay(Stream& guest, Stream& server, HttpExchange* exchange, Record& record)
    : exchange_(exchange), out_{guest, server, record.bytes_out}, in_{server, guest, record.bytes_in} {
  // If the proxy is killed, half a stream must not pass for the whole.
  guest.reset_on_close();
  server.reset_on_close();
}

Result<> Relay::start_with(std::string_view opening, std::size_t sent) {
  // The exchange drops empty lines before a request, and writes the request line as it came.
  const std::size_t blank = exchange_ == nullptr ? 0 : opening.find_first_not_of("\r\n");
  out_.skip = sent - std::min(sent, blank);
  return take(out_, opening);
}

Result<> Relay::take(Flow& flow, std::string_view bytes) {
  if (exchange_ == nullptr) {
    flow.pending = bytes;
  } else {
    flow.pending = TRY(&flow == &out_ ? exchange_->from_guest(bytes) : exchange_->from_server(bytes));
  }
  const std::size_t skipped = std::min(flow.skip, flow.pending.size());
  flow.pending.erase(0, skipped);
  flow.skip -= skipped;
  return {};
}

// A peer that takes no more may still have a last answer to read, so the other flow goes on.
std::size_t Relay::deliver(Flow& flow, std::string_view bytes) {
  const Progress written = flow.to.write(bytes);
  flow.to_wait = written.wait;
  flow.delivered += written.bytes;
  if (written.failed) flow.done = write_failed_ = true;
  return written.bytes;
}

Result<> Relay::step(Flow& flow) {
  if (!flow.pending.empty()) {
    flow.pending.erase(0, deliver(flow, flow.pending));
    if (flow.pending.empty()) flow.pending.shrink_to_fit();
    return {};
  }
  if (flow.ended) {
    flow.to_wait = flow.to.close_write().wait;
    flow.done = flow.to_wait == 0;
    return {};
  }
  const Progress got =
      exchange_ == nullptr ? flow.from.peek(scratch) : flow.from.read({scratch.data(), parsed_piece});
  flow.from_wait = got.wait;
  if (got.failed) {
    flow.done = read_failed_ = true;
  } else if (got.bytes > 0 && exchange_ != nullptr) {
    TRY(take(flow, {scratch.data(), got.bytes}));
  } else if (got.bytes > 0) {
    const std::size_t sent = deliver(flow, {scratch.data(), got.bytes});
    if (sent > 0) flow.from.discard({scratch.data(), sent});
    if (sent < got.bytes) flow.to_wait = POLLOUT;
  } else if (got.wait == 0) {
    flow.ended = true;
    if (exchange_ != nullptr && &flow == &in_) flow.pending = exchange_->server_ended();
  }
  return {};
}

Result<Relay::State> Relay::advance() {
  bool busy = false;
  for (Flow* flow : {&out_, &in_}) {
    flow->from_wait = flow->to_wait = 0;
    const auto can_go_on = [&] { return !flow->done && flow->from_wait == 0 && flow->to_wait == 0; };
    for (int steps = 0; steps < steps_per_turn && can_go_on(); ++steps) TRY(step(*flow));
    busy = busy || can_go_on();
  }
  if (read_failed_) return State::broken;
  if (out_.done && in_.done) return write_failed_ ? State::broken : State::finished;
  return busy ? State::busy : State::waiting;
}

std::array<pollfd, 2> Relay::waits() const {
  return {pollfd{.fd = out_.from.fd(), .events = static_cast<short>(out_.from_wait | in_.to_wait)},
          pollfd{.fd = in_.from.fd(), .events = static_cast<short>(in_.from_wait | out_.to_wait)}};
}

}  // namespace mayfly::proxy

#include "proxy/relay.h"

#include <algorithm>

#include "lib/base/units.h"

namespace mayfly::proxy {
namespace {

constexpr int steps_per_turn = 16;

// HTTP must be read to be parsed, so it cannot wait in the kernel as untouched bytes do. To keep a slow
// reader from filling the proxy's memory, only as much is read as the other socket has room for. A kernel
// that is short of memory accepts less than that, so once all connections together hold this much, each reads
// only one TLS record's worth at a time.
constexpr std::size_t max_held = 4 * MiB;
std::size_t held_by_all = 0;

// Every connection uses it, one step at a time on one thread.
std::array<char, 256 * KiB> scratch;

}  // namespace

Relay::Relay(Stream& guest, Stream& server, HttpExchange* exchange, Record& record)
    : exchange_(exchange), out_{guest, server, record.bytes_out}, in_{server, guest, record.bytes_in} {
  // If the proxy is killed, both peers get a reset, so neither takes half a stream for the whole.
  guest.reset_on_close();
  server.reset_on_close();
}

Relay::~Relay() { held_by_all -= held_; }

void Relay::Flow::drop(std::size_t count) {
  if (pending.erase(0, count).empty()) pending.shrink_to_fit();
}

Result<> Relay::start_with(std::string_view opening, std::size_t sent) {
  // Skip the output that the server already has. The exchange writes the request line as it came, but drops
  // empty lines before it, so those do not count.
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
  flow.drop(skipped);
  flow.skip -= skipped;
  return {};
}

// A failed write ends only this direction: a peer that has stopped reading may still have sent a last answer.
std::size_t Relay::deliver(Flow& flow, std::string_view bytes) {
  const Progress written = flow.to.write(bytes);
  flow.to_wait = written.wait;
  flow.delivered += written.bytes;
  if (written.failed) flow.done = write_failed_ = true;
  return written.bytes;
}

Progress Relay::read(Flow& flow, std::size_t room) {
  if (exchange_ == nullptr) return flow.from.peek(scratch);
  const std::size_t most = held_by_all < max_held ? scratch.size() : Stream::max_record;
  return flow.from.read({scratch.data(), std::clamp(room, Stream::max_record, most)});
}

Result<> Relay::step(Flow& flow) {
  if (!flow.pending.empty()) {
    flow.drop(deliver(flow, flow.pending));
    return {};
  }
  if (exchange_ != nullptr && &flow == &in_) TRY(exchange_->due_denial());
  if (flow.ended) {
    flow.to_wait = flow.to.close_write().wait;
    flow.done = flow.to_wait == 0;
    return {};
  }
  const std::size_t room = exchange_ == nullptr ? scratch.size() : flow.to.room();
  if (room == 0) {
    flow.to_wait = POLLOUT;
    return {};
  }
  const Progress got = read(flow, room);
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
  held_by_all -= std::exchange(held_, out_.pending.capacity() + in_.pending.capacity());
  held_by_all += held_;
  if (read_failed_) return State::broken;
  if (out_.done && in_.done) return write_failed_ ? State::broken : State::finished;
  return busy ? State::busy : State::waiting;
}

std::array<pollfd, 2> Relay::waits() const {
  return {pollfd{.fd = out_.from.fd(), .events = static_cast<short>(out_.from_wait | in_.to_wait)},
          pollfd{.fd = in_.from.fd(), .events = static_cast<short>(in_.from_wait | out_.to_wait)}};
}

}  // namespace mayfly::proxy

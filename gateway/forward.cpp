#include "gateway/forward.h"

#include <poll.h>

#include <algorithm>
#include <array>
#include <set>

#include "lib/base/error_kind.h"
#include "lib/base/text.h"

namespace mayfly::gateway {
namespace {

using Event = HttpConnection::Event;

// Waits until either connection can go on. `parting` are the events that mean that the client has left, or -1
// if none does. Nothing else has a time limit here: the pool ends every request with its sandbox at the
// latest.
Result<> wait_for_either(const HttpConnection& client, const HttpConnection& server, short parting) {
  const auto events = static_cast<short>(client.awaited() | std::max<short>(parting, 0));
  std::array<pollfd, 2> fds{{{events != 0 || parting >= 0 ? client.fd() : -1, events},
                             {server.awaited() != 0 ? server.fd() : -1, server.awaited()}}};
  const int count =
      ::poll(fds.data(), fds.size(), client.has_output() ? poll_timeout(after(longest_stall)) : -1);
  if (count == 0) return timed_out();
  // A client that is being read from is read to its end first.
  const bool is_read = (client.awaited() & POLLIN) != 0;
  if (parting >= 0 && !is_read && (fds[0].revents & (parting | POLLHUP | POLLERR)) != 0) return hung_up();
  return {};
}

// Each step returns whether it moved anything. Neither reads while its last chunk is unsent, so the slower
// side sets the pace and memory stays bounded.
class Forwarding {
 public:
  Forwarding(ServerConnection& client, HttpConnection& server) : client_(client), server_(server) {}

  // Returns whether the connection was upgraded.
  Result<bool> run() {
    while (!has_whole_answer_) {
      const bool asked = TRY(step_request());
      if (TRY(step_answer()) || asked) continue;
      const bool only_listens = has_whole_request_ && !server_.has_output();
      TRY(wait_for_either(client_.connection(), server_, only_listens ? POLLRDHUP : 0));
    }
    TRY(client_.connection().flush(longest_stall));
    return status_ == 101;
  }

 private:
  Result<bool> step_request() {
    if (server_.has_output()) {
      // A server that stops reading may still have an answer.
      const auto sent = server_.send_some();
      has_whole_request_ = has_whole_request_ || !sent;
      return sent.value_or(true);
    }
    if (has_whole_request_) return false;
    const Event event = TRY(client_.next_of_body());
    if (event == Event::need_more) return false;
    has_whole_request_ = event == Event::end;
    const std::string_view chunk = has_whole_request_ ? "" : client_.connection().body();
    server_.queue(client_.head().chunked ? std::string_view(http_chunk(chunk)) : chunk);
    // The server can answer once it has the last byte. If the end had not been seen by then, the answer would
    // count as an early one, and close the client's connection.
    body_size_ += chunk.size();
    if (body_size_ == client_.head().content_length) TRY(client_.next_of_body());
    return true;
  }

  Result<bool> step_answer() {
    if (client_.connection().has_output()) return client_.connection().send_some();
    const auto event = server_.next();
    if (!event) return fail(ErrorKind::unavailable, "there is no whole answer: {}", event.error().message);
    if (*event == Event::head) TRY(take_head(server_.head()));
    if (*event == Event::body) client_.queue_chunk(server_.body());
    if (*event == Event::end && client_.has_answered()) {
      client_.queue_end();
      has_whole_answer_ = true;
    }
    return *event != Event::need_more;
  }

  Result<> take_head(const HttpHead& head) {
    status_ = head.status;
    if (status_ / 100 == 1 && status_ != 101) return {};
    // A proxy in front of us would go on reading a connection that nobody asked to upgrade as HTTP.
    if (status_ < 100 || (status_ == 101 && client_.field("upgrade").empty()))
      return fail(ErrorKind::invalid, "the answer has status {}, which needs a request with Upgrade",
                  status_);
    std::vector<HttpField> fields = end_to_end_fields(head);
    if (status_ == 101) {
      for (const auto protocol : head.values("upgrade")) fields.push_back({"Upgrade", std::string(protocol)});
    }
    client_.queue_head(status_, std::move(fields), head.content_length);
    if (client_.head().method == "HEAD" || status_ == 204 || status_ == 304) server_.skip_body();
    return {};
  }

  ServerConnection& client_;
  HttpConnection& server_;
  std::uint64_t body_size_ = 0;
  int status_ = 0;
  bool has_whole_request_ = false;
  bool has_whole_answer_ = false;
};

// One direction of a relay.
struct Flow {
  Result<bool> step() {
    if (to.has_output()) return to.send_some();
    if (is_done) return false;
    const Event event = has_ended ? Event::end : TRY(from.next());
    if (event == Event::body) to.queue(from.body());
    has_ended = event == Event::end;
    is_done = has_ended && to.close_write();
    return event == Event::body || is_done;
  }

  HttpConnection& from;
  HttpConnection& to;
  bool has_ended = false;
  bool is_done = false;
};

}  // namespace

std::vector<HttpField> end_to_end_fields(const HttpHead& head) {
  std::set<std::string> dropped{"connection", "content-length",   "expect",
                                "keep-alive", "proxy-connection", "te",
                                "trailer",    "upgrade",          "transfer-encoding"};
  for (const auto value : head.values("connection")) {
    for (const auto name : split(value, ',')) dropped.insert(to_lower(trim(name)));
  }
  std::vector<HttpField> fields;
  std::ranges::copy_if(head.fields, std::back_inserter(fields),
                       [&](const HttpField& field) { return !dropped.contains(to_lower(field.name)); });
  return fields;
}

Result<> forward(ServerConnection& client, HttpConnection& server, std::string_view target,
                 std::vector<HttpField> fields) {
  const HttpHead& head = client.head();
  const std::string_view upgrade = client.field("upgrade");
  if (!upgrade.empty()) fields.push_back({"Upgrade", std::string(upgrade)});
  fields.push_back({"Connection", upgrade.empty() ? "close" : "upgrade"});
  if (head.chunked) fields.push_back({"Transfer-Encoding", "chunked"});
  if (head.content_length) fields.push_back({"Content-Length", std::to_string(*head.content_length)});
  server.queue(request_head(head.method, target, fields));
  if (!TRY(Forwarding(client, server).run())) return {};
  return relay(client.connection(), server);
}

Result<> relay(HttpConnection& client, HttpConnection& server) {
  client.become_raw();
  server.become_raw();
  Flow up{client, server};
  Flow down{server, client};
  while (!up.is_done || !down.is_done) {
    const auto sent = up.step();
    // What a server said before it stopped reading must still arrive.
    up.is_done = up.is_done || !sent;
    if (TRY(down.step()) || sent.value_or(true) || (up.is_done && down.is_done)) continue;
    TRY(wait_for_either(client, server, down.is_done ? -1 : 0));
  }
  return {};
}

}  // namespace mayfly::gateway

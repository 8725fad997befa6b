// The HTTP/1.x messages of one connection on their way through. Each is parsed and written afresh, so
// the server cannot read its framing otherwise than the proxy did.
#pragma once

#include <deque>
#include <functional>
#include <span>
#include <string>

#include "lib/http/reader.h"
#include "proxy/credentials.h"
#include "proxy/decision.h"
#include "proxy/secrets.h"
#include "proxy/websocket.h"

namespace mayfly::proxy {

class HttpExchange {
 public:
  struct Options {
    Authority destination;
    std::span<const Secret> secrets;
    // The server proved over TLS that it is the destination. Nothing is substituted otherwise.
    bool verified = false;
    // Set if the server is a forward proxy, which takes absolute URLs.
    const UpstreamProxy* forward_proxy = nullptr;
    // Told of each request that holds a placeholder. The request goes no further if this fails.
    std::function<Result<>(const Secret&, const Result<>& decision)> on_secret;
    // Told when a message is changed to protect a secret, or a server refuses one. The message goes no
    // further if this fails.
    std::function<Result<>(const Secret&, SecretEvent)> on_event;
    // Set if the task may use no credential of its own at the destination.
    CookieJar* cookies = nullptr;

    // If there are any, every request must match one of these, and the two functions below must be set.
    std::span<const Rule* const> url_rules;
    // Told of each request, with its rule or its denial. The request goes no further if this fails.
    std::function<Result<>(const HttpHead&, const Result<std::string>& rule)> on_request;
    // Told the status of each final reply, in the order of the allowed requests.
    std::function<void(int status)> on_reply;
  };

  explicit HttpExchange(Options options);

  // Each returns the bytes for the other side. A bad request is a denial.
  Result<std::string> from_guest(std::string_view bytes);
  Result<std::string> from_server(std::string_view bytes);
  std::string server_ended() { return upgraded_ ? "" : held_body(); }

  // Under URL rules from_guest() does not fail for a denied request, but drops it and all that follows. This
  // fails with that denial once the requests before it have their answers.
  Result<> due_denial() const;

  // The 403 reply that tells the guest of a denial. Empty while another reply is due or under way, because
  // the guest would confuse the two.
  std::string refusal(const Error& denial) const;

 private:
  Result<std::string> check_request_head(HttpHead& head);
  Result<> pass_request_head(HttpHead& head);
  Result<> check_no_own_credential(const HttpHead& head) const;
  Result<> apply_secrets(HttpHead& head);
  void note_stray_placeholder(const Secret& secret, std::string_view place) const;
  Result<> pass_response_head(HttpHead& head);
  std::string end_response(HttpHead& head);
  std::string held_body();
  Result<std::string> pass_upgraded(std::string_view bytes);
  Result<> report_echoes();

  Options options_;
  const std::vector<const Secret*> host_secrets_;
  Scrubber scrubber_;
  WebSocketFilter websocket_{scrubber_};
  std::set<const Secret*> sent_;      // those that the latest request had
  std::set<const Secret*> reported_;  // those whose echo in the present reply has been reported
  HttpReader requests_{HttpReader::Kind::requests};
  HttpReader responses_{HttpReader::Kind::responses};
  std::deque<bool> unanswered_;  // for each request, whether it is a HEAD
  std::vector<PlaceholderWatch> body_watches_;
  Result<> denial_;
  bool upgrade_asked_ = false;
  bool upgrade_sent_ = false;
  bool upgraded_ = false;
  bool in_response_ = false;
};

// A whole 403 reply.
std::string forbidden_reply(std::string reason, const std::string& body);

// The Proxy-Authorization field for an upstream proxy, or nothing if it has no credentials.
std::vector<HttpField> proxy_authorization(const UpstreamProxy& proxy);

}  // namespace mayfly::proxy

// The HTTP/1.x messages of one connection on their way through. Each is parsed and written afresh, so
// the server cannot read its framing otherwise than the proxy did.
#pragma once

#include <deque>
#include <functional>
#include <span>
#include <string>

#include "base/http_reader.h"
#include "proxy/secrets.h"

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
  };

  explicit HttpExchange(Options options);

  // Each returns the bytes for the other side. A bad request is a denial.
  Result<std::string> from_guest(std::string_view bytes);
  Result<std::string> from_server(std::string_view bytes);
  std::string server_ended() { return held_body(); }

  // The 403 reply that tells the guest of a denial. Empty while another reply is due or under way, because
  // the guest would confuse the two.
  std::string refusal(const Error& denial) const;

 private:
  Result<> pass_request_head(HttpHead& head);
  Result<> apply_secrets(HttpHead& head) const;
  Result<> pass_response_head(HttpHead& head);
  std::string end_response(HttpHead& head);
  std::string held_body();

  Options options_;
  Scrubber scrubber_;
  HttpReader requests_{HttpReader::Kind::requests};
  HttpReader responses_{HttpReader::Kind::responses};
  std::deque<bool> unanswered_;  // for each request, whether it is a HEAD
  bool upgrade_asked_ = false;
  bool upgrade_sent_ = false;
  bool upgraded_ = false;
  bool in_response_ = false;
};

// The Proxy-Authorization field for an upstream proxy, or nothing if it has no credentials.
std::vector<HttpField> proxy_authorization(const UpstreamProxy& proxy);

}  // namespace mayfly::proxy

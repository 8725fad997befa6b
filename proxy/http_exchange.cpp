#include "proxy/http_exchange.h"

#include <algorithm>

#include "lib/base/base64.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "proxy/request_check.h"

namespace mayfly::proxy {
namespace {

using Event = HttpReader::Event;

constexpr std::size_t max_unanswered = 1024;
constexpr int switching_protocols = 101;
constexpr int no_content = 204;
constexpr int partial_content = 206;
constexpr int not_modified = 304;
constexpr int unauthorized = 401;

void append_body(std::string& out, const HttpHead& head, std::string_view bytes) {
  if (bytes.empty()) return;
  if (head.chunked) out += fmt::format("{:x}\r\n", bytes.size());
  out += bytes;
  if (head.chunked) out += "\r\n";
}

// An empty string with room for the rewritten form of these bytes, which is seldom much longer.
std::string with_room_for(std::string_view bytes) {
  std::string out;
  out.reserve(bytes.size() + 256);
  return out;
}

std::string last_chunk(const HttpHead& head) {
  return head.chunked ? "0\r\n" + format_fields(head.trailers) : "";
}

// Stops request smuggling, where the server sees a body end elsewhere than the proxy does and takes the rest
// for an unchecked request (RFC 9112, section 6). Beast has already refused Content-Length together with
// chunks, and lengths that differ.
Result<> check_framing(const HttpHead& head) {
  const auto lengths = head.values("content-length");
  const auto codings = head.values("transfer-encoding");
  const bool length_plain = lengths.empty() || parse_number<std::uint64_t>(lengths[0]);
  const bool coding_plain = codings.empty() || (to_lower(codings[0]) == "chunked" && head.minor_version == 1);
  if (lengths.size() + codings.size() > 1 || !length_plain || !coding_plain) {
    return deny("the request's length is ambiguous");
  }
  return {};
}

Result<> check_authority(std::string_view text, const Authority& destination) {
  const auto named = Authority::split(text);
  const bool ascii = std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; });
  if (ascii && named && canonical_host(named->host) == destination.host &&
      (named->port == 0 || named->port == destination.port)) {
    return {};
  }
  return deny(fmt::format("the request is for another host, '{}'", printable(text.substr(0, 260))));
}

// Stops domain fronting: asking an allowed server for another site that it also serves. A server prefers an
// absolute URL to the Host field, so both must name the destination.
Result<> check_host(const HttpHead& head, const Authority& destination) {
  const auto hosts = head.values("host");
  if (hosts.size() > 1 || (hosts.empty() && head.minor_version == 1)) {
    return deny("the request needs exactly one Host field");
  }
  if (!hosts.empty()) TRY(check_authority(hosts[0], destination));
  if (head.target.starts_with('/') || head.target == "*") return {};
  const std::string url = to_lower(head.target);
  if (!url.starts_with("http://") && !url.starts_with("https://"))
    return deny("the request's target is no URL");
  const std::size_t start = url.find("//") + 2;
  return check_authority(url.substr(start, url.find_first_of("/?", start) - start), destination);
}

// A server that merges trailers into the head would otherwise get a host or framing that was never checked.
Result<> check_trailers(const HttpHead& head) {
  for (const auto& field : head.trailers) {
    if (field.is("host") || field.is("transfer-encoding")) return deny("the request has a forbidden trailer");
  }
  return {};
}

// The scrubber finds a value only in a reply that is whole and not compressed. A server may have stored what
// an earlier request gave it, so this is for every request.
void ask_for_plain_reply(HttpHead& head) {
  std::erase_if(head.fields, [](const HttpField& field) {
    return field.is("accept-encoding") || field.is("te") || field.is("range") || field.is("if-range") ||
           field.is("sec-websocket-extensions") ||
           (field.is("upgrade") && to_lower(field.value) != "websocket");
  });
  head.fields.push_back({"Accept-Encoding", "identity"});
}

// For a reply that has a body.
Result<> check_plain_reply(const HttpHead& head) {
  const auto differs = [&](const char* name, std::string_view plain) {
    return std::ranges::any_of(head.values(name), [&](std::string_view value) {
      return !value.empty() && to_lower(value) != plain;
    });
  };
  if (differs("content-encoding", "identity") || differs("transfer-encoding", "chunked"))
    return fail("the server compressed its reply unasked, which could hide a secret");
  if (head.status == partial_content)
    return fail("the server sent part of a reply unasked, which could split a secret");
  return {};
}

// Drops offers to upgrade to HTTP/2 or TLS, in which the guest could send requests that the proxy cannot
// check. Returns whether any other offer, such as WebSocket, remains.
bool keep_upgrade(HttpHead& head) {
  std::erase_if(head.fields, [](const HttpField& field) {
    const std::string offer = field.is("upgrade") ? to_lower(field.value) : "";
    return offer.find("h2") != std::string::npos || offer.find("tls/") != std::string::npos;
  });
  return !head.values("upgrade").empty();
}

void address_to_proxy(HttpHead& head, const Authority& destination, const UpstreamProxy& proxy) {
  if (head.target == "*") head.target.clear();
  if (head.target.empty() || head.target[0] == '/') head.target = "http://" + destination.host + head.target;
  std::erase_if(head.fields, [](const HttpField& field) { return field.is("proxy-authorization"); });
  for (auto& field : proxy_authorization(proxy)) head.fields.push_back(std::move(field));
}

}  // namespace

std::vector<HttpField> proxy_authorization(const UpstreamProxy& proxy) {
  if (proxy.credentials.empty()) return {};
  return {{"Proxy-Authorization", "Basic " + to_base64(proxy.credentials)}};
}

HttpExchange::HttpExchange(Options options)
    : options_(std::move(options)),
      host_secrets_(secrets_at(options_.secrets, options_.destination)),
      scrubber_(host_secrets_) {}

// The server will refuse such a request with no clue to the cause, so the user is told.
void HttpExchange::note_stray_placeholder(const Secret& secret, std::string_view place) const {
  (void)options_.on_secret(
      secret, deny(fmt::format("it is in the request's {}, and only headers get the value", place)));
}

Result<> HttpExchange::check_no_own_credential(const HttpHead& head) const {
  const std::string place = options_.cookies == nullptr ? "" : find_own_credential(head, host_secrets_);
  if (place.empty()) return {};
  return deny(
      fmt::format("it has a secret, and the request has another credential in its {}", printable(place)),
      "--allow-credentials " + options_.destination.host);
}

Result<> HttpExchange::apply_secrets(HttpHead& head) {
  body_watches_.clear();
  sent_.clear();
  for (const Secret& secret : options_.secrets) {
    const bool is_in_fields = mentions(head, secret);
    // An agent that has printed its placeholder sends it in every later body, beside a field that is served.
    if (secret.applies_to(options_.destination) && !is_in_fields) {
      if (head.target.find(secret.placeholder) != std::string::npos) note_stray_placeholder(secret, "URL");
      body_watches_.emplace_back(secret);
    }
    if (!is_in_fields) continue;
    if (!secret.applies_to(options_.destination)) {
      TRY(options_.on_secret(secret, deny("it is not meant for this host")));
    } else if (!options_.verified) {
      TRY(options_.on_secret(secret, deny("the request is not over TLS")));
    } else if (const auto done = substitute(head, secret); !done) {
      return deny("the request is too large: " + done.error().message);
    } else {
      TRY(options_.on_secret(secret, {}));
      sent_.insert(&secret);
    }
  }
  return {};
}

// Returns the URL rule that allows the request, if the host has any.
Result<std::string> HttpExchange::check_request_head(HttpHead& head) {
  const bool has_rules = !options_.url_rules.empty();
  const std::string method = to_lower(head.method);
  if (method == "connect") return deny("CONNECT would reach another host");
  // These methods make the server echo the request, which would show the guest the credentials in it.
  const bool has_credentials = options_.verified || options_.forward_proxy != nullptr;
  if (has_credentials && (method == "trace" || method == "track")) return deny("TRACE would echo a secret");
  // Without a Host field, the request would go to whichever site is the server's default.
  if ((options_.verified || has_rules) && head.values("host").empty())
    return deny("the request has no Host field");
  // Endless pipelining must not grow the proxy's memory.
  if (unanswered_.size() == max_unanswered) return deny("too many requests await their answers");
  TRY(check_framing(head));
  TRY(check_host(head, options_.destination));
  if (!host_secrets_.empty()) ask_for_plain_reply(head);
  upgrade_asked_ = keep_upgrade(head);
  std::string rule;
  if (has_rules) rule = TRY(check_request(head, options_.url_rules, options_.destination, options_.verified));
  TRY(check_no_own_credential(head));
  if (options_.cookies != nullptr &&
      options_.cookies->remove_unknown(head, options_.destination.host, host_secrets_))
    TRY(options_.on_event(*host_secrets_[0], SecretEvent::cookie_removed));
  // Last, so that a secret goes only with an allowed request.
  TRY(apply_secrets(head));
  return rule;
}

Result<> HttpExchange::pass_request_head(HttpHead& head) {
  const auto rule = check_request_head(head);
  if (!options_.url_rules.empty()) TRY(options_.on_request(head, rule));
  TRY(rule);
  if (options_.forward_proxy != nullptr)
    address_to_proxy(head, options_.destination, *options_.forward_proxy);
  unanswered_.push_back(head.method == "HEAD");
  return {};
}

Result<std::string> HttpExchange::from_guest(std::string_view bytes) {
  if (upgraded_) return std::string(bytes);
  if (!denial_) return "";
  requests_.feed(bytes);
  for (std::string out = with_room_for(bytes);;) {
    // If the server declined the upgrade, it would read these bytes as requests that were never checked. A
    // client must wait for the answer (RFC 6455, section 4.1).
    if (upgrade_sent_ && !requests_.unread().empty()) return deny("data came before the upgrade's answer");
    const auto event = requests_.next();
    if (!event) return deny("not a valid HTTP request: " + event.error().message);
    HttpHead& head = requests_.head();
    switch (*event) {
      case Event::need_more: return out;
      case Event::head:
        denial_ = pass_request_head(head);
        if (!denial_) return options_.url_rules.empty() ? Failure(denial_.error()) : Result<std::string>(out);
        out += head.text();
        break;
      case Event::body:
        for (PlaceholderWatch& watch : body_watches_) {
          if (watch.finds_in(requests_.body())) note_stray_placeholder(watch.secret(), "body");
        }
        append_body(out, head, requests_.body());
        break;
      case Event::end:
        TRY(check_trailers(head));
        TRY(check_no_own_credential({.fields = head.trailers}));
        // A trailer comes after the request was judged, and could override its method or its path.
        if (!options_.url_rules.empty()) head.trailers.clear();
        out += last_chunk(head);
        upgrade_sent_ = upgrade_asked_;
        break;
    }
  }
}

Result<> HttpExchange::due_denial() const {
  return in_response_ || !unanswered_.empty() ? Result<>() : denial_;
}

Result<> HttpExchange::pass_response_head(HttpHead& head) {
  TRY(report_echoes());
  reported_.clear();
  in_response_ = true;
  const bool is_for_head = !unanswered_.empty() && unanswered_.front();
  const bool has_body = head.status >= 200 && head.status != no_content && head.status != not_modified &&
                        !is_for_head && head.content_length != 0;
  if (has_body && !host_secrets_.empty()) TRY(check_plain_reply(head));
  if (options_.cookies != nullptr) options_.cookies->take_from(head, options_.destination.host);
  if (head.status == switching_protocols) {
    // Checking stops after an upgrade, so a 101 counts only as the answer to the request that asked for it.
    if (!upgrade_sent_ || unanswered_.size() != 1) return fail("the server switched protocols unasked");
    upgraded_ = true;
  } else if (head.status >= 200 && !unanswered_.empty()) {
    if (options_.on_reply) options_.on_reply(head.status);
    if (head.status == unauthorized) {
      for (const Secret* secret : sent_) TRY(options_.on_event(*secret, SecretEvent::refused));
    }
    if (unanswered_.front()) responses_.skip_body();
    unanswered_.pop_front();
    if (unanswered_.empty()) upgrade_asked_ = upgrade_sent_ = false;
  }
  return {};
}

std::string HttpExchange::end_response(HttpHead& head) {
  in_response_ = false;
  std::string trailers = last_chunk(head);
  scrubber_.scrub(trailers);
  return held_body() + trailers;
}

// Asterisks in place of a word that belongs in a download would spoil it, so such a transfer fails instead.
Result<> HttpExchange::report_echoes() {
  for (const Secret* secret : scrubber_.take_found()) {
    if (could_be_ordinary_text(secret->value))
      return fail("the reply holds the value of {}, which is too simple to tell from ordinary text",
                  secret->name);
    if (reported_.insert(secret).second) TRY(options_.on_event(*secret, SecretEvent::scrubbed));
  }
  return {};
}

Result<std::string> HttpExchange::pass_upgraded(std::string_view bytes) {
  if (scrubber_.is_idle()) return std::string(bytes);
  std::string out = TRY(websocket_.pass(bytes));
  TRY(report_echoes());
  return out;
}

Result<std::string> HttpExchange::from_server(std::string_view bytes) {
  if (upgraded_) return pass_upgraded(bytes);
  std::string out = with_room_for(bytes);
  responses_.feed(bytes);
  while (!upgraded_) {
    const auto event = responses_.next();
    if (!event) return in_context("not a valid HTTP reply", event.error());
    HttpHead& head = responses_.head();
    switch (*event) {
      case Event::need_more: TRY(report_echoes()); return out;
      case Event::head: {
        TRY(pass_response_head(head));
        std::string text = head.text();
        scrubber_.scrub(text);
        out += text;
        break;
      }
      case Event::body:
        append_body(out, head, scrubber_.is_idle() ? responses_.body() : scrubber_.pass(responses_.body()));
        break;
      case Event::end: out += end_response(head); break;
    }
  }
  return out + TRY(pass_upgraded(responses_.unread()));
}

std::string HttpExchange::held_body() {
  std::string out;
  append_body(out, responses_.head(), scrubber_.flush());
  return out;
}

std::string HttpExchange::refusal(const Error& denial) const {
  if (in_response_ || !unanswered_.empty()) return "";
  const std::string body =
      fmt::format("mayfly: denied {}: {}{}{}\n", options_.destination.text(), denial.message,
                  denial.hint.empty() ? "" : "; allow it with ", denial.hint);
  return forbidden_reply("Forbidden", body);
}

std::string forbidden_reply(std::string reason, const std::string& body) {
  const HttpHead head{.status = 403,
                      .reason = std::move(reason),
                      .fields = {{"Content-Type", "text/plain; charset=utf-8"},
                                 {"X-Content-Type-Options", "nosniff"},
                                 {"Content-Length", std::to_string(body.size())},
                                 {"Connection", "close"}}};
  return head.text() + body;
}

}  // namespace mayfly::proxy

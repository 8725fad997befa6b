#include "proxy/connection.h"

#include <deque>

#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/rules/presets.h"
#include "lib/rules/url_rule.h"
#include "proxy/relay.h"
#include "proxy/request_check.h"

namespace mayfly::proxy {
namespace {

using namespace std::chrono_literals;

constexpr Duration handshake_timeout = 30s;
constexpr Duration turn_timeout = 5s;
constexpr Duration idle_timeout = 1h;
constexpr Duration half_closed_timeout = 5min;
constexpr Duration last_words_timeout = 5s;

constexpr const char* only_http = "it has URL rules, so it takes only HTTP/1.1";

Task<Result<>> finish_handshake(Stream& stream, Deadline deadline) {
  for (;;) {
    const Progress progress = stream.handshake();
    if (progress.failed) co_return stream.handshake_failure();
    if (progress.wait == 0) co_return Result<>();
    if (!co_await ready(stream.fd(), progress.wait, deadline))
      co_return fail("the TLS handshake took over {}", format_duration(handshake_timeout));
  }
}

// The records of one connection's requests, to a host that has URL rules. An allowed request's record is
// complete once its reply has a status, or the connection has ended without one.
class RequestLog {
 public:
  RequestLog(Journal& journal, const Authority& destination) : journal_(journal), destination_(destination) {}
  RequestLog(const RequestLog&) = delete;
  RequestLog& operator=(const RequestLog&) = delete;
  ~RequestLog() {
    while (!unanswered_.empty()) answer(0);
  }

  // Fails if the journal is full, so that no request leaves without a record.
  Result<> add(const HttpHead& head, const Result<std::string>& rule) {
    RequestRecord record{head.method.substr(0, max_logged_method),
                         std::string(path_of(head).substr(0, max_logged_path)), rule};
    if (rule) {
      TRY(journal_.has_room());
      journal_.announce(destination_, record);
      unanswered_.push_back(std::move(record));
      return {};
    }
    record.status = forbidden;
    journal_.request(destination_, record);
    has_denial_ = true;
    return {};
  }

  // For the oldest request that has no answer.
  void answer(int status) {
    if (unanswered_.empty()) return;
    unanswered_.front().status = status;
    journal_.request(destination_, unanswered_.front());
    unanswered_.pop_front();
  }

  bool has_denial() const { return has_denial_; }

 private:
  static constexpr std::size_t max_logged_method = 32;
  static constexpr int forbidden = 403;

  Journal& journal_;
  const Authority& destination_;
  std::deque<RequestRecord> unanswered_;
  bool has_denial_ = false;
};

class Connection {
 public:
  Connection(Services services, Fd socket, Record& record)
      : services_(services),
        record_(record),
        destination_(record.destination),
        url_rules_(url_rules_at(services.settings.rules, destination_)),
        guest_(std::move(socket)) {}

  Task<Result<>> run();
  Task<Result<>> explain();
  Task<> close();

 private:
  bool is_named() const { return !Address::parse(destination_.host); }
  bool has_secret() const { return !secrets_at(services_.settings.secrets, destination_).empty(); }
  bool refuses_credentials() const;
  Failure deny_unreadable() const;
  bool has_url_rules() const { return !url_rules_.empty(); }
  // There the guest speaks first, and nothing that it sends is passed on before it has been recognised.
  bool is_web() const { return is_web_port(destination_.port) || has_url_rules(); }
  Progress read_opening();
  Task<Protocol> await_protocol();
  Task<Result<>> dial(bool tunnel);
  Result<> check_server_name(const ClientHello& hello) const;
  Task<Result<>> shake_hands();
  Task<Result<>> serve_tls();
  Task<Result<>> serve_http(bool verified);
  Task<Result<>> check_first_request(HttpExchange& exchange, std::string& checked);
  Task<> refuse(const std::string& reply);
  Task<Result<>> relay(HttpExchange* exchange, std::string checked = "");

  Services services_;
  Record& record_;
  const Authority& destination_;
  const std::vector<const Rule*> url_rules_;
  Stream guest_;
  Stream server_;
  std::string opening_;   // read from the guest before the relay starts
  std::size_t sent_ = 0;  // how many bytes of opening_ the server has been sent
  bool ended_cleanly_ = false;
};

bool Connection::refuses_credentials() const {
  return has_secret() && !services_.settings.allows_credentials(destination_);
}

// In any other protocol the proxy could see neither the task's credentials nor an echo of the secret.
Failure Connection::deny_unreadable() const {
  return deny("it has a secret, so it takes only HTTP/1.1", "--allow-credentials " + destination_.host);
}

Progress Connection::read_opening() {
  std::array<char, 4 * KiB> buffer;
  const Progress progress = guest_.read(buffer);
  opening_.append(buffer.data(), progress.bytes);
  return progress;
}

// Returns `undecided` if the guest left, or said too little in time.
Task<Protocol> Connection::await_protocol() {
  const bool web = is_web();
  const Deadline deadline = after(web ? handshake_timeout : idle_timeout);
  for (;;) {
    const Progress progress = read_opening();
    if (progress.bytes > 0) {
      const Protocol protocol = recognise(opening_, web ? 443 : destination_.port);
      if (protocol == Protocol::undecided) continue;
      if (protocol != Protocol::part_line) co_return protocol;
      if (!co_await send_all(server_, std::string_view(opening_).substr(sent_), deadline)) break;
      record_.bytes_out = sent_ = opening_.size();
      continue;
    }
    // If the server speaks first, or the client closes before its first line ends, it is neither TLS nor
    // HTTP.
    char byte = 0;
    if (!web && (progress.wait == 0 || server_.peek(std::span(&byte, 1)).wait == 0))
      co_return Protocol::other;
    if (progress.wait == 0) break;
    const std::array waits{pollfd{guest_.fd(), POLLIN}, pollfd{server_.fd(), POLLIN}};
    if (!co_await ready(waits, deadline)) break;
  }
  co_return Protocol::undecided;
}

Task<Result<>> Connection::dial(bool tunnel) {
  if (server_.is_open()) co_return Result<>();
  co_return co_await services_.dialer.dial(server_, record_, tunnel);
}

// Stops a guest from connecting to an allowed name and asking, by SNI, for another site on the same server. A
// rule for an address allows every name that is served there. Off the web's ports a hello may name no host,
// because clients of databases and the like often send none.
Result<> Connection::check_server_name(const ClientHello& hello) const {
  if (!is_named() || to_lower(hello.server_name) == destination_.host ||
      to_lower(hello.server_name) == destination_.host + ".") {
    return {};
  }
  if (!hello.server_name.empty()) {
    return deny(
        fmt::format("its TLS hello is for another host, '{}'", printable(hello.server_name.substr(0, 260))));
  }
  if (is_web_port(destination_.port)) return deny("its TLS hello names no host");
  return {};
}

// The server goes first, so the guest's handshake succeeds only once the server has proved its name.
Task<Result<>> Connection::shake_hands() {
  const Deadline deadline = after(handshake_timeout);
  CO_TRY(server_.start_tls(services_.tls.connect(server_.fd(), destination_)));
  CO_TRY(co_await finish_handshake(server_, deadline));
  CO_TRY(guest_.start_tls(services_.tls.accept(guest_.fd(), destination_.host, opening_)));
  opening_.clear();
  co_return co_await finish_handshake(guest_, deadline);
}

Task<Result<>> Connection::serve_tls() {
  const Deadline deadline = after(handshake_timeout);
  auto hello = services_.tls.read_hello(opening_);
  while (hello && !*hello) {
    const Progress progress = read_opening();
    if (progress.bytes > 0) {
      hello = services_.tls.read_hello(opening_);
      continue;
    }
    if (progress.wait == 0) co_return deny("its TLS hello is cut short");
    if (!co_await ready(guest_.fd(), POLLIN, deadline)) co_return deny("its TLS hello took too long");
  }
  if (!hello) co_return Failure(hello.error());
  CO_TRY(check_server_name(**hello));

  const std::string& name = (*hello)->server_name;
  const bool names_agree = name.empty() ? !is_named() : canonical_host(name) == destination_.host;
  if (has_url_rules() && !names_agree) co_return deny("it has URL rules, and its TLS hello does not name it");
  if (has_url_rules() && !(*hello)->may_speak_http) co_return deny(only_http);
  if (refuses_credentials() && !(names_agree && (*hello)->may_speak_http)) co_return deny_unreadable();
  CO_TRY(co_await dial(true));
  // TLS is terminated only where requests are checked or get a secret. The rest passes untouched.
  const bool terminated = has_url_rules() || (has_secret() && names_agree && (*hello)->may_speak_http);
  if (!terminated) co_return co_await relay(nullptr);
  co_await services_.handshakes.take(after(turn_timeout));
  const Result<> shaken = co_await shake_hands();
  services_.handshakes.give_back();
  CO_TRY(shaken);
  co_return co_await serve_http(true);
}

Task<Result<>> Connection::serve_http(bool verified) {
  const auto& proxy = services_.settings.upstream_proxy;
  // Company proxies seldom allow CONNECT to port 80, so plain HTTP is forwarded to them, not tunnelled.
  const bool forwarded = proxy && !verified && destination_.port == 80;
  HttpExchange::Options options;
  options.destination = destination_;
  options.secrets = services_.settings.secrets;
  options.verified = verified;
  options.forward_proxy = forwarded ? &*proxy : nullptr;
  options.on_secret = [this](const Secret& secret, const Result<>& decision) -> Result<> {
    TRY(services_.journal.has_room());
    services_.journal.secret_use(secret.name, destination_.host, decision);
    return {};
  };
  options.on_event = [this](const Secret& secret, SecretEvent event) -> Result<> {
    TRY(services_.journal.has_room());
    services_.journal.secret_event(secret.name, destination_.host, event);
    return {};
  };
  options.cookies = refuses_credentials() ? &services_.cookies : nullptr;
  RequestLog requests(services_.journal, destination_);
  options.url_rules = url_rules_;
  options.on_request = std::bind_front(&RequestLog::add, &requests);
  options.on_reply = std::bind_front(&RequestLog::answer, &requests);
  HttpExchange exchange(std::move(options));

  std::string checked;
  Result<> outcome;
  // Under URL rules, plain HTTP reaches no server until a request has been allowed.
  if (has_url_rules() && !verified) outcome = co_await check_first_request(exchange, checked);
  if (outcome) {
    CO_TRY(co_await dial(!forwarded));
    outcome = co_await relay(&exchange, std::move(checked));
  }
  if (outcome || !is_denial(outcome.error())) co_return outcome;
  co_await refuse(exchange.refusal(outcome.error()));
  // A denial that has a request's record is not the connection's too.
  co_return requests.has_denial() && ended_cleanly_ ? Result<>() : outcome;
}

// `checked` gets the first bytes for the server.
Task<Result<>> Connection::check_first_request(HttpExchange& exchange, std::string& checked) {
  for (const Deadline deadline = after(handshake_timeout);;) {
    const auto passed = exchange.from_guest(opening_);
    opening_.clear();
    CO_TRY(passed);
    CO_TRY(exchange.due_denial());
    checked = *passed;
    if (!checked.empty()) co_return Result<>();
    const Progress progress = read_opening();
    if (progress.bytes > 0) continue;
    if (progress.wait == 0 || !co_await ready(guest_.fd(), POLLIN, deadline))
      co_return deny("its request is cut short");
  }
}

// A client that is still uploading would get a reset in place of the reply, so the rest is read and dropped.
Task<> Connection::refuse(const std::string& reply) {
  if (reply.empty()) co_return;
  const Deadline deadline = after(last_words_timeout);
  ended_cleanly_ = co_await send_all(guest_, reply, deadline);
  if (!ended_cleanly_) co_return;
  guest_.close_write();
  std::string dropped(Stream::max_record, '\0');
  while ((has_url_rules() || !server_.is_open()) && Clock::now() < deadline) {
    const Progress progress = guest_.read(dropped);
    if (progress.bytes == 0 && progress.wait == 0) break;
    if (progress.bytes > 0) {
      co_await yield();
    } else {
      co_await ready(guest_.fd(), progress.wait, deadline);
    }
  }
}

Task<Result<>> Connection::relay(HttpExchange* exchange, std::string checked) {
  Relay relay(guest_, server_, exchange, record_);
  CO_TRY(relay.start_with(opening_, sent_));
  if (!checked.empty()) relay.start_with_checked(std::move(checked));
  std::string().swap(opening_);
  for (;;) {
    const auto state = relay.advance();
    if (!state) co_return Failure(state.error());
    if (*state == Relay::State::busy) {
      co_await yield();
    } else if (*state == Relay::State::waiting) {
      const Duration timeout = relay.half_closed() ? half_closed_timeout : idle_timeout;
      const auto waits = relay.waits();
      if (!co_await ready(waits, after(timeout))) co_return fail("idle for {}", format_duration(timeout));
    } else {
      ended_cleanly_ = *state == Relay::State::finished;
      co_return Result<>();
    }
  }
}

Task<Result<>> Connection::run() {
  // Off ports 80 and 443 the server may be the first to speak, so connect before waiting for the guest.
  if (!is_web()) {
    CO_TRY(co_await dial(true));
  }
  const bool forwarded = services_.settings.upstream_proxy && destination_.port == 80;
  const bool is_checked = is_named() || has_secret() || has_url_rules() || forwarded;
  Protocol protocol = Protocol::other;
  if (is_checked) protocol = co_await await_protocol();
  if (protocol == Protocol::undecided) co_return Result<>();
  if (protocol == Protocol::tls) co_return co_await serve_tls();
  if (protocol == Protocol::http) co_return co_await serve_http(false);
  if (has_url_rules()) co_return deny(only_http);
  if (refuses_credentials()) co_return deny_unreadable();
  CO_TRY(co_await dial(true));
  co_return co_await relay(nullptr);
}

// Many clients show only a reply's status line, so the text is there too.
Task<Result<>> Connection::explain() {
  const Protocol protocol = co_await await_protocol();
  if (protocol != Protocol::tls && protocol != Protocol::http) co_return Result<>();
  if (protocol == Protocol::tls) {
    const Deadline deadline = after(handshake_timeout);
    CO_TRY(guest_.start_tls(services_.tls.accept(guest_.fd(), destination_.host, opening_)));
    CO_TRY(co_await finish_handshake(guest_, deadline));
    // Some clients drop a reply that comes before their request has left.
    for (Progress read = read_opening(); read.bytes == 0; read = read_opening()) {
      if (read.wait == 0 || !co_await ready(guest_.fd(), read.wait, deadline)) co_return Result<>();
    }
  }
  const Error& denial = record_.outcome.error();
  const std::string preset = preset_of(destination_.host);
  const std::string flag = preset.empty() ? denial.hint : fmt::format("--allow-host {}:read", preset);
  const std::string text = fmt::format("mayfly: denied {}: {}. {}", destination_.host, denial.message,
                                       replace_all(services_.settings.denial_text, "{}", flag));
  co_await refuse(forbidden_reply(text, text + "\n"));
  co_return Result<>();
}

// A connection that failed is reset. That discards queued bytes, such as the reply that explains the failure,
// so they first get some time to leave.
Task<> Connection::close() {
  if (ended_cleanly_ && record_.outcome) co_return;
  const Deadline deadline = after(last_words_timeout);
  while ((guest_.has_unsent() || server_.has_unsent()) && Clock::now() < deadline) co_await sleep_for(5ms);
  if (!ended_cleanly_) guest_.reset_on_close();
  server_.reset_on_close();
}

}  // namespace

Task<> serve_connection(Services services, Fd socket, Record& record) {
  Connection connection(services, std::move(socket), record);
  record.outcome = co_await connection.run();
  co_await connection.close();
}

Task<> explain_denial(Services services, Fd socket, Record record) {
  Connection connection(services, std::move(socket), record);
  (void)co_await connection.explain();
  co_await connection.close();
}

}  // namespace mayfly::proxy

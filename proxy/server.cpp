#include "proxy/server.h"

#include <netinet/in.h>
#include <unistd.h>

#include <list>

#include "lib/base/lines.h"
#include "lib/base/unix_socket.h"
#include "lib/rules/protocol.h"
#include "lib/rules/url_rule.h"
#include "proxy/connection.h"
#include "proxy/dns.h"
#include "proxy/packets.h"

namespace mayfly::proxy {
namespace {

using namespace std::chrono_literals;

constexpr int batch = 64;
constexpr std::size_t max_query = 1232;
constexpr Duration query_timeout = 5s;

// A connection needs several times more memory during its two TLS handshakes than after them. The limit keeps
// a burst of connections from exhausting the proxy's memory.
constexpr std::size_t max_handshakes = 64;

// More denied connections than this at once are just reset.
constexpr std::size_t max_explanations = 32;

// A task's last bytes may still be on their way when it ends.
constexpr Duration stopping_grace = 100ms;

struct OpenConnection {
  Record record;
  int socket = -1;  // the guest's side
  bool was_cut = false;
};

// What the rules say of an open connection.
struct Standing {
  bool is_allowed = false;
  bool may_reach_address = false;
  std::vector<std::string> url_rules;
};

class Server {
 public:
  explicit Server(ServerParts parts)
      : parts_(std::move(parts)),
        journal_(parts_.owner, {}),
        dialer_(parts_.settings, parts_.policy, std::move(parts_.host_routes)) {}

  Task<> run();

 private:
  // Each handles one thing that waits on its socket, and returns false if there was none.
  using Handler = bool (Server::*)(int socket);
  bool answer_datagram(int socket);
  bool refuse_packet(int socket);
  bool accept_connection(int socket);

  Task<> attend(int socket, Handler handler);
  Task<> answer_stream(Fd socket);
  Task<> carry(Fd socket, std::list<OpenConnection>::iterator open);
  Task<> explain(Fd socket, Record record);
  Task<> apply_owners_update();
  Services services() { return {parts_.settings, dialer_, parts_.tls, journal_, handshakes_, cookies_}; }
  Result<> change_rules(std::string_view line);
  Standing standing_of(const Record& record) const;
  Result<std::string> admit(const Authority& destination) const;
  bool is_name_server(const Address& address, std::uint16_t port) const {
    return address == gateway_ && port == dns_port;
  }

  ServerParts parts_;
  Journal journal_;
  Dialer dialer_;
  Turns handshakes_{max_handshakes};
  CookieJar cookies_;
  std::list<OpenConnection> open_;
  // Connections point into the rules that they began under, so those move here when they are replaced, and
  // live as long as any of the connections does.
  std::shared_ptr<std::vector<Rule>> replaced_rules_ = std::make_shared<std::vector<Rule>>();
  std::size_t name_streams_ = 0;
  std::size_t explanations_ = 0;
  Fd spare_ = make_event().value_or(Fd());  // given up to refuse a connection that would otherwise hang
  const Address gateway_ = *Address::parse(gateway_address);
};

bool Server::answer_datagram(int socket) {
  std::array<char, max_query> query;
  sockaddr_in peer{};
  socklen_t size = sizeof peer;
  const ssize_t count =
      ::recvfrom(socket, query.data(), query.size(), 0, reinterpret_cast<sockaddr*>(&peer), &size);
  if (count < 0) return false;
  if (const auto answer = answer_query({query.data(), static_cast<std::size_t>(count)}, parts_.policy)) {
    journal_.lookup(answer->record);
    ::sendto(socket, answer->message.data(), answer->message.size(), 0, reinterpret_cast<sockaddr*>(&peer),
             size);
  }
  return true;
}

// RFC 1035, section 4.2.2: over TCP, each message follows its length.
Task<> Server::answer_stream(Fd socket) {
  Stream stream(std::move(socket));
  for (std::uint16_t length = 0;; co_await yield()) {
    const Deadline deadline = after(query_timeout);
    const std::span<char> length_bytes(reinterpret_cast<char*>(&length), sizeof length);
    if (!co_await receive_all(stream, length_bytes, deadline)) break;
    if (ntohs(length) > max_query) break;
    std::string query(ntohs(length), '\0');
    if (!co_await receive_all(stream, query, deadline)) break;
    const auto answer = answer_query(query, parts_.policy);
    if (!answer) break;
    journal_.lookup(answer->record);
    length = htons(static_cast<std::uint16_t>(answer->message.size()));
    const std::string reply = std::string(length_bytes.data(), length_bytes.size()) + answer->message;
    if (!co_await send_all(stream, reply, deadline)) break;
  }
  --name_streams_;
}

bool Server::refuse_packet(int socket) {
  std::array<char, 128> packet;
  const ssize_t count = ::recv(socket, packet.data(), packet.size(), 0);
  if (count < 0) return false;
  const auto attempt = read_attempt({packet.data(), static_cast<std::size_t>(count)});
  if (!attempt || is_name_server(attempt->address, attempt->port)) return true;
  const bool tcp = attempt->protocol == "tcp";
  if (tcp && parts_.policy.reaches_listener(attempt->address, attempt->port)) return true;

  Record record{.destination = {parts_.policy.host_at(attempt->address), attempt->port},
                .protocol = attempt->protocol,
                .address = attempt->address.text(),
                .outcome = deny("only TCP can leave the sandbox")};
  if (const auto rule = parts_.policy.check_destination(record.destination); tcp && !rule) {
    record.outcome = Failure(rule.error());
  }
  journal_.connection(record);
  if (!attempt->refusal.empty()) {
    const sockaddr_storage guest = Address::parse(guest_address)->with_port(0);
    ::sendto(parts_.network.refuser.get(), attempt->refusal.data(), attempt->refusal.size(), 0,
             reinterpret_cast<const sockaddr*>(&guest), sizeof guest);
  }
  return true;
}

Result<std::string> Server::admit(const Authority& destination) const {
  // A flood of connections must not use up the proxy's descriptors.
  if (open_.size() + name_streams_ >= parts_.max_connections) {
    return deny(fmt::format("the sandbox already has {} connections open", parts_.max_connections));
  }
  TRY(journal_.has_room());
  return parts_.policy.check_destination(destination);
}

bool Server::accept_connection(int socket) {
  const auto accept = [socket] { return ::accept4(socket, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); };
  Fd accepted(accept());
  const bool starved = !accepted && (errno == EMFILE || errno == ENFILE);
  if (starved) {
    spare_.reset();
    accepted.reset(accept());
  }
  if (!accepted) {
    const bool more = errno == ECONNABORTED;
    if (!spare_) spare_ = make_event().value_or(Fd());
    return more;
  }
  // The guest's destination is routed to us, so it is this socket's own address.
  sockaddr_in local{};
  socklen_t size = sizeof local;
  if (::getsockname(accepted.get(), reinterpret_cast<sockaddr*>(&local), &size) != 0) return true;
  const Address address = Address::from_v4(ntohl(local.sin_addr.s_addr));
  const std::uint16_t port = ntohs(local.sin_port);
  if (!starved && is_name_server(address, port) && open_.size() + name_streams_ < parts_.max_connections) {
    ++name_streams_;
    spawn(answer_stream(std::move(accepted)));
    return true;
  }

  Record record{.destination = {parts_.policy.host_at(address), port}, .protocol = "tcp"};
  if (record.destination.host == address.text()) record.address = address.text();
  if (auto rule = starved ? deny("the proxy has run out of file descriptors") : admit(record.destination)) {
    record.rule = std::move(*rule);
    journal_.announce(record);
    const auto open = open_.insert(open_.end(), {std::move(record), accepted.get()});
    spawn(carry(std::move(accepted), open));
  } else {
    record.outcome = Failure(rule.error());
    journal_.connection(record);
    if (parts_.policy.explains(rule.error()) && is_web_port(port) && record.address.empty() &&
        explanations_ < max_explanations) {
      ++explanations_;
      spawn(explain(std::move(accepted), std::move(record)));
    } else {
      Stream(std::move(accepted)).reset_on_close();
    }
  }
  return true;
}

Task<> Server::explain(Fd socket, Record record) {
  co_await explain_denial(services(), std::move(socket), std::move(record));
  --explanations_;
}

Task<> Server::carry(Fd socket, std::list<OpenConnection>::iterator open) {
  const auto rules = replaced_rules_;
  if (!open->was_cut) co_await serve_connection(services(), std::move(socket), open->record);
  if (open->was_cut) open->record.outcome = fail("it was cut when the rules changed");
  journal_.connection(open->record);
  open_.erase(open);
}

// The address is taken for one of this machine's own, which is the case that needs the most from the rules.
Standing Server::standing_of(const Record& record) const {
  const Authority& destination = record.destination;
  const auto address = Address::parse(record.address);
  Standing standing{
      parts_.policy.check_destination(destination).has_value(),
      !address || parts_.policy.check_address(*address, destination.port, true, destination.host)};
  const auto shuts_address = [&](const Rule& denial) {
    return denial.names({record.address, destination.port});
  };
  if (std::ranges::any_of(parts_.settings.denials, shuts_address)) standing.is_allowed = false;
  for (const Rule* rule : url_rules_at(parts_.settings.rules, destination))
    standing.url_rules.push_back(rule->text);
  return standing;
}

Result<> Server::change_rules(std::string_view line) {
  Settings changed = TRY(Settings::parse(TRY(parse_spec(line))));
  const std::string certificate = changed.ends_tls() ? TRY(parts_.tls.add_authority()) : "";
  std::vector<Standing> before;
  before.reserve(open_.size());
  for (const OpenConnection& open : open_) before.push_back(standing_of(open.record));

  *replaced_rules_ = std::exchange(parts_.settings.rules, std::move(changed.rules));
  replaced_rules_ = std::make_shared<std::vector<Rule>>();
  parts_.settings.denials = std::move(changed.denials);
  parts_.policy.take_rules();
  for (Secret& secret : parts_.settings.secrets) {
    const auto renewed = std::ranges::find(changed.secrets, secret.name, &Secret::name);
    if (renewed != changed.secrets.end()) secret.renew(std::move(renewed->value));
  }

  auto old = before.begin();
  for (OpenConnection& open : open_) {
    const Standing& was = *old++;
    const Standing now = standing_of(open.record);
    if (now.is_allowed && now.url_rules == was.url_rules && (now.may_reach_address || !was.may_reach_address))
      continue;
    // This resets the connection, drops what the guest has sent and was not yet read, and wakes its task.
    const sockaddr nowhere{.sa_family = AF_UNSPEC};
    if (::connect(open.socket, &nowhere, sizeof nowhere) != 0) ::shutdown(open.socket, SHUT_RDWR);
    open.was_cut = true;
  }
  journal_.updated(certificate);
  return {};
}

// Returns when the owner is done. Rules that cannot be taken end the proxy too, so that old ones never stay
// on.
Task<> Server::apply_owners_update() {
  LineSplitter lines(max_line);
  for (std::string buffer(4096, '\0');;) {
    std::vector<Fd> listeners;
    const auto count = receive_with_fds(parts_.owner, buffer, listeners);
    if (!count && count.error().errnum == EAGAIN) {
      co_await ready(parts_.owner, POLLIN, no_deadline);
      continue;
    }
    if (count.value_or(0) == 0) co_return;
    for (Fd& listener : listeners) {
      spawn(attend(listener.get(), &Server::accept_connection));
      parts_.network.listeners.push_back(std::move(listener));
    }
    const auto take = [this](std::string_view line) {
      if (line == export_line) journal_.export_state(parts_.settings.secrets, parts_.tls.saved_authority());
      return line.empty() || line == export_line ? Result<>() : change_rules(line);
    };
    if (!lines.feed({buffer.data(), *count}, take)) co_return;
  }
}

Task<> Server::attend(int socket, Handler handler) {
  for (;;) {
    co_await ready(socket, POLLIN, no_deadline);
    int handled = 0;
    while (handled < batch && (this->*handler)(socket)) ++handled;
    // When descriptors run out, a listener stays readable but accept() fails. The pause avoids spinning.
    if (handled == 0) co_await sleep_for(10ms);
  }
}

Task<> Server::run() {
  const Network& network = parts_.network;
  std::vector<std::pair<int, Handler>> sources;
  sources.emplace_back(network.name_server.get(), &Server::answer_datagram);
  sources.emplace_back(network.watcher.get(), &Server::refuse_packet);
  for (const auto& [socket, handler] : sources) spawn(attend(socket, handler));
  for (const Fd& listener : network.listeners) spawn(attend(listener.get(), &Server::accept_connection));

  co_await apply_owners_update();

  for (const Fd& listener : network.listeners)
    sources.emplace_back(listener.get(), &Server::accept_connection);
  const Deadline deadline = after(stopping_grace);
  for (const auto& [socket, handler] : sources) {
    while ((this->*handler)(socket) && Clock::now() < deadline) continue;
  }
  while (!open_.empty() && Clock::now() < deadline) co_await sleep_for(1ms);
  for (const OpenConnection& open : open_) journal_.connection(open.record);
  journal_.finish();
  // Exit without running destructors, which would wait for a thread that may be stuck in the host's resolver.
  ::_exit(0);
}

}  // namespace

void serve(ServerParts parts) {
  Server server(std::move(parts));
  run_tasks(server.run());
  std::abort();
}

}  // namespace mayfly::proxy

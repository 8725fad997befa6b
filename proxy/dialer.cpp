#include "proxy/dialer.h"

#include <netdb.h>

#include <algorithm>

#include "lib/base/process.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/rules/address.h"
#include "lib/rules/outer_host.h"
#include "proxy/http_exchange.h"

namespace mayfly::proxy {
namespace {

using namespace std::chrono_literals;

constexpr Duration lookup_timeout = 5s;
constexpr Duration lookup_lifetime = 10s;
constexpr Duration connect_timeout = 10s;
constexpr Duration attempt_delay = 250ms;  // RFC 8305, section 5
constexpr std::size_t max_addresses = 32;

Result<std::vector<Address>> ask_host_resolver(const std::string& name) {
  const addrinfo hints{.ai_family = AF_UNSPEC, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  errno = 0;
  const int status = ::getaddrinfo(name.c_str(), nullptr, &hints, &first);
  if (status != 0 && (errno == EMFILE || errno == ENFILE))
    return fail_errno("the host cannot resolve {}", name);
  if (status != 0) return fail("the host cannot resolve {}: {}", name, ::gai_strerror(status));
  const Owned<addrinfo, freeaddrinfo> owner(first);
  std::vector<Address> addresses;
  for (const addrinfo* next = first; next != nullptr && addresses.size() < max_addresses;
       next = next->ai_next) {
    addresses.push_back(Address::from_socket(next->ai_addr));
  }
  return addresses;
}

// A guest that reached Mayfly's gateway with a key could start sandboxes with other rules than its own.
bool leads_to_gateway(const Settings& settings, const Address& address, std::uint16_t port, bool own) {
  static const auto closed =
      parse_number<std::uint16_t>(environment_variable(closed_port_variable).value_or(""));
  const auto has_address = [&](const Range& range) { return range.contains(address); };
  // The kernel takes the unspecified address for the loopback, though no route says so.
  return port == closed && (own || address == Address{} || address == settings.outer_loopback ||
                            std::ranges::any_of(settings.outer_addresses, has_address));
}

// A range that cannot be read closes everything.
bool is_in_the_cluster(const Address& address) {
  static const auto closed = [] {
    std::vector<Result<Range>> ranges;
    const std::string list = environment_variable(closed_ranges_variable).value_or("");
    for (const auto text : split(list, ',')) {
      if (!text.empty()) ranges.push_back(Range::parse(text));
    }
    return ranges;
  }();
  return std::ranges::any_of(closed, [&](const auto& range) { return !range || range->contains(address); });
}

// Attempts on a host's addresses, which overlap so that a dead one costs little time.
struct Race {
  void start(const Policy& policy, const Address& address, std::uint16_t port) {
    auto socket = rules::Endpoint{policy.way_to(address), port}.start_connecting();
    if (!socket) {
      error = socket.error().errnum;
      return;
    }
    waits.push_back({.fd = socket->get(), .events = POLLOUT});
    runners.emplace_back(std::move(*socket), address);
  }

  // Returns an attempt that has connected, if there is one, and drops those that have failed.
  std::optional<std::pair<Fd, Address>> winner() {
    ::poll(waits.data(), waits.size(), 0);
    for (std::size_t at = 0; at < waits.size();) {
      if (waits[at].revents == 0) {
        ++at;
        continue;
      }
      socklen_t size = sizeof error;
      if (::getsockopt(waits[at].fd, SOL_SOCKET, SO_ERROR, &error, &size) == 0 && error == 0) {
        return std::move(runners[at]);
      }
      waits.erase(waits.begin() + static_cast<long>(at));
      runners.erase(runners.begin() + static_cast<long>(at));
    }
    return std::nullopt;
  }

  std::vector<pollfd> waits;
  std::vector<std::pair<Fd, Address>> runners;
  int error = ETIMEDOUT;
};

Task<Result<>> connect_any(const Policy& policy, const std::vector<Address>& addresses, std::uint16_t port,
                           Stream& server, Record& record) {
  const Deadline deadline = after(connect_timeout);
  Race race;
  for (auto next = addresses.begin(); Clock::now() < deadline;) {
    if (next != addresses.end()) race.start(policy, *next++, port);
    if (auto won = race.winner()) {
      server = Stream(std::move(won->first));
      record.address = won->second.text();
      co_return Result<>();
    }
    const bool more = next != addresses.end();
    if (race.waits.empty() && !more) co_return fail("cannot connect: {}", errno_text(race.error));
    if (!race.waits.empty()) co_await ready(race.waits, more ? after(attempt_delay) : deadline);
  }
  co_return fail("no answer within {}", format_duration(connect_timeout));
}

// The reply is read a byte at a time, because the server's own first bytes may follow it at once.
Task<Result<>> open_tunnel(Stream& server, const Authority& destination, const UpstreamProxy& proxy) {
  HttpHead request;
  request.method = "CONNECT";
  request.target = destination.text();
  request.fields = proxy_authorization(proxy);
  request.fields.insert(request.fields.begin(), HttpField{"Host", request.target});
  const std::string text = request.text();
  const Deadline deadline = after(connect_timeout);
  HttpReader reply(HttpReader::Kind::responses);
  char byte = 0;
  for (bool open = co_await send_all(server, text, deadline); open;) {
    const auto event = reply.next();
    if (!event) co_return in_context("not a valid HTTP reply", event.error());
    const int status = *event == HttpReader::Event::head ? reply.head().status : 0;
    if (status / 100 == 2) co_return Result<>();
    if (status > 200) co_return fail("it answered {} {}", status, reply.head().reason.substr(0, 100));
    if (*event != HttpReader::Event::need_more) continue;
    open = co_await receive_all(server, std::span(&byte, 1), deadline);
    reply.feed(std::string_view(&byte, 1));
  }
  co_return fail("it gave no answer to CONNECT");
}

}  // namespace

// Connections to one name share a lookup for a short while. Each checks the addresses against policy itself.
struct Dialer::Lookup {
  Deadline expiry = after(lookup_lifetime);
  Completion completion;
  Result<Addresses> addresses;  // written by the resolver's thread; read it only after completion
};

Task<Result<Dialer::Addresses>> Dialer::resolve(const std::string& host) {
  if (const auto literal = Address::parse(host)) co_return Addresses(1, *literal);
  std::shared_ptr<Lookup> lookup = lookups_[host];
  if (!lookup || lookup->expiry < Clock::now()) {
    lookup = lookups_[host] = std::make_shared<Lookup>();
    lookup->completion.complete_after([lookup, name = host] {
      // Skip a lookup that expired in the queue, or a hung resolver would leave a backlog that no one awaits.
      lookup->addresses = Clock::now() < lookup->expiry ? ask_host_resolver(name) : fail("too many lookups");
    });
  }
  if (!co_await lookup->completion.wait(lookup->expiry - lookup_lifetime + lookup_timeout)) {
    co_return fail("the host cannot resolve {} within {}", host, format_duration(lookup_timeout));
  }
  // Forget a failure, so that a client's retry asks again. With an upstream proxy it is kept, because there
  // the host often cannot resolve outside names at all.
  if (!lookup->addresses && !settings_.upstream_proxy) lookups_.erase(host);
  co_return lookup->addresses;
}

// Keeps the addresses that policy allows, so an allowed name that resolves to a private address (DNS
// rebinding) leads nowhere. An upstream proxy picks the address itself, so with one, a single bad address
// denies the host.
Result<Dialer::Addresses> Dialer::vet(const Addresses& addresses, Record& record) {
  Addresses allowed;
  Result<> refusal;
  for (const Address& address : addresses) {
    const bool own = TRY(routes_.is_own(address));
    auto verdict = policy_.check_address(address, record.destination.port, own, record.destination.host);
    if (leads_to_gateway(settings_, address, record.destination.port, own))
      verdict = deny("no sandbox may reach Mayfly's gateway");
    if (is_in_the_cluster(address)) verdict = deny("no sandbox may reach the cluster that it runs in");
    if (verdict) {
      allowed.push_back(address);
    } else if (refusal) {
      refusal = std::move(verdict);
      record.address = address.text();
    }
  }
  if (!refusal && (allowed.empty() || settings_.upstream_proxy)) return Failure(refusal.error());
  if (!allowed.empty()) record.address = allowed.front().text();
  return allowed;
}

Task<Result<>> Dialer::dial_proxy(Stream& server, Record& record, bool tunnel) {
  const UpstreamProxy& proxy = *settings_.upstream_proxy;
  const auto addresses = co_await resolve(proxy.server.host);
  if (!addresses) co_return Failure(addresses.error());
  CO_TRY(co_await connect_any(policy_, *addresses, proxy.server.port, server, record));
  if (!tunnel) co_return Result<>();
  co_return co_await open_tunnel(server, record.destination, proxy);
}

Task<Result<>> Dialer::dial(Stream& server, Record& record, bool tunnel) {
  auto addresses = co_await resolve(record.destination.host);
  // In many company networks only the proxy can resolve outside names.
  if (!addresses && settings_.upstream_proxy) addresses = Addresses();
  if (addresses) addresses = vet(*addresses, record);
  if (!addresses) co_return Failure(addresses.error());
  if (!settings_.upstream_proxy)
    co_return co_await connect_any(policy_, *addresses, record.destination.port, server, record);

  const auto dialled = co_await dial_proxy(server, record, tunnel);
  if (!dialled) co_return in_context("the upstream proxy", dialled.error());
  co_return dialled;
}

}  // namespace mayfly::proxy

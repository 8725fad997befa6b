#include "gateway/connections.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>

#include "lib/base/error_kind.h"

namespace mayfly::gateway {
namespace {

// Connections that were cut off, and whose threads have yet to end.
constexpr std::size_t max_lingering = 32;

// For a tenant at its limit to list, fetch and remove what it has.
constexpr std::uint64_t spare_requests = 4;

// Keep-alive probes are sent only while nothing else is unacknowledged. TCP_USER_TIMEOUT would cover the
// rest, but it also ends a client that is alive and merely not reading. Such a client answers the probes of
// its window, which sets their count back to zero.
bool has_vanished(int socket, Duration timeout) {
  tcp_info info{};
  socklen_t size = sizeof info;
  return ::getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size) == 0 &&
         (info.tcpi_retransmits >= 2 || info.tcpi_probes >= 2) &&
         Duration(info.tcpi_last_ack_recv) >= timeout;
}

}  // namespace

void probe_when_idle(int socket, Duration timeout) {
  const auto set = [socket](int level, int option, Duration::rep value) {
    const int number = static_cast<int>(std::max<Duration::rep>(value, 1));
    ::setsockopt(socket, level, option, &number, sizeof number);
  };
  const auto seconds = std::chrono::ceil<std::chrono::seconds>(timeout).count();
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPIDLE, seconds / 2);
  set(IPPROTO_TCP, TCP_KEEPINTVL, seconds / 6);
  set(IPPROTO_TCP, TCP_KEEPCNT, 3);
}

// The connection's own thread wakes from whatever it waits for, and finds that its client has hung up.
void Connections::cut_off(Entry& entry) {
  ::shutdown(entry.socket, SHUT_RDWR);
  entry.is_cut = true;
  ++cut_;
}

std::optional<Connections::Place> Connections::add(int socket, std::size_t limit) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, std::chrono::seconds(1), [&] { return cut_ < max_lingering; });
  if (entries_.size() - cut_ >= limit) {
    const auto oldest = std::ranges::find_if(
        entries_, [](const Entry& entry) { return !entry.is_cut && entry.tenant.empty(); });
    if (oldest == entries_.end()) return std::nullopt;
    cut_off(*oldest);
  }
  return entries_.insert(entries_.end(), Entry{socket});
}

void Connections::release(Entry& entry) {
  const auto count = requests_.find(std::exchange(entry.tenant, ""));
  if (count != requests_.end() && --count->second == 0) requests_.erase(count);
  changed_.notify_all();
}

void Connections::remove(Place place) {
  const std::lock_guard lock(mutex_);
  release(*place);
  if (place->is_cut) --cut_;
  entries_.erase(place);
}

Result<> Connections::begin_request(Place place, const Tenant& tenant, const Shares& shares, bool frees) {
  const std::lock_guard lock(mutex_);
  release(*place);
  std::uint64_t& count = requests_[tenant.name];
  const auto refuse = [&](std::string_view what) {
    return with_hint(fail(ErrorKind::full, "{} has {}", tenant.name, what),
                     "try again when some of its requests have ended");
  };
  if (count >= tenant.max_requests + (frees ? spare_requests : 0))
    return refuse(fmt::format("{} requests under way (max_requests)", count));
  const std::uint64_t kept_back = frees ? 0 : std::min(spare_requests, shares.guarantee() / 2);
  if (count > 0 && count + kept_back >= shares.limit_for(tenant.name, requests_))
    return refuse("all of its share of the gateway's connections (max_connections)");
  ++count;
  place->tenant = tenant.name;
  return {};
}

void Connections::end_request(Place place) {
  const std::lock_guard lock(mutex_);
  if (place->tenant.empty()) return;
  release(*place);
  entries_.splice(entries_.end(), entries_, place);
}

void Connections::cut_off_vanished(Duration timeout) {
  const std::lock_guard lock(mutex_);
  for (Entry& entry : entries_) {
    if (!entry.is_cut && has_vanished(entry.socket, timeout)) cut_off(entry);
  }
}

bool Connections::empty() {
  const std::lock_guard lock(mutex_);
  return entries_.empty();
}

void Connections::wait_for_requests(Deadline deadline) {
  std::unique_lock lock(mutex_);
  changed_.wait_until(lock, deadline, [&] { return requests_.empty(); });
}

}  // namespace mayfly::gateway

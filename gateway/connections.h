// The open connections: how many there may be, which one gives way to a new one, and which have lost their
// client without notice.
#pragma once

#include <condition_variable>
#include <list>
#include <map>
#include <mutex>

#include "gateway/settings.h"
#include "lib/store/shares.h"

namespace mayfly::gateway {

// Any thread may call these.
class Connections {
 public:
  struct Entry {
    int socket;
    std::string tenant;  // while it carries a request of one
    bool is_cut = false;
  };
  using Place = std::list<Entry>::iterator;

  // At the limit, cuts off the connection that has been longest without a tenant's request. So strangers who
  // hold connections open keep nobody out. Empty if every connection carries such a request.
  std::optional<Place> add(int socket, std::size_t limit);

  // Call it before the socket is closed.
  void remove(Place place);

  // Fails as `full` if the tenant has max_requests under way, or all of its share of the connections. A few
  // more are let in if the request `frees` something or gets the tenant's work out.
  Result<> begin_request(Place place, const Tenant& tenant, const Shares& shares, bool frees);
  void end_request(Place place);

  // Cuts off clients whose machines have not acknowledged what was sent to them for this long.
  void cut_off_vanished(Duration timeout);

  bool empty();
  void wait_for_requests(Deadline deadline);

 private:
  void cut_off(Entry& entry);
  void release(Entry& entry);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Entry> entries_;  // by the end of their last request
  std::size_t cut_ = 0;
  Uses requests_;
};

// Has the kernel end an idle connection whose other end has been silent for this long.
void probe_when_idle(int socket, Duration timeout);

}  // namespace mayfly::gateway

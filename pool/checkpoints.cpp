#include "pool/checkpoints.h"

#include <sys/timerfd.h>

#include "lib/base/error_kind.h"

namespace mayfly::pool {

using checkpoint::Kind;

Checkpoints::Checkpoints(const Home& home, std::uint64_t quota, Ledger& ledger)
    : home_(home),
      store_(home, quota),
      ledger_(ledger),
      timer_(::timerfd_create(CLOCK_REALTIME, TFD_CLOEXEC | TFD_NONBLOCK)) {}

Result<checkpoint::Saved> Checkpoints::save(Session& session, const checkpoint::SaveRequest& request) {
  const std::string& tenant = session.info().tenant;
  checkpoint::Saved saved =
      TRY(session.save(store_.seen_by(tenant, ledger_.checkpoint_limits(tenant)), request));
  if (!tenant.empty()) ledger_.account(tenant).storage.count_checkpoints();
  if (request.kind == Kind::fork) return saved;
  {
    const std::lock_guard lock(mutex_);
    keys_[saved.checkpoint->record.id] =
        request.kind == Kind::paused ? saved.keys : checkpoint::Keys{.authority = saved.keys.authority};
  }
  sweep();
  return saved;
}

Result<checkpoint::Saved> Checkpoints::pause(Session& session, checkpoint::SaveRequest request) {
  using namespace std::chrono_literals;
  const std::string& id = session.info().id;
  request.kind = Kind::paused;
  auto saved = TRY(save(session, request));
  if (session.wait_for_end().outcome.reason != Reason::paused) {
    (void)remove(Kind::paused, id);
    return fail(ErrorKind::conflict, "the sandbox {} ended while it was being paused", id);
  }
  for (const Deadline deadline = after(1min); is_alive(home_, id) && Clock::now() < deadline;)
    std::this_thread::sleep_for(5ms);
  return saved;
}

Result<> Checkpoints::remove(Kind kind, const std::string& ref) {
  TRY(store_.remove(kind, ref));
  sweep();
  return {};
}

checkpoint::Keys Checkpoints::keys_of(const std::string& id) const {
  const std::lock_guard lock(mutex_);
  const auto found = keys_.find(id);
  return found == keys_.end() ? checkpoint::Keys() : found->second;
}

std::size_t Checkpoints::secrets_held() const {
  const std::lock_guard lock(mutex_);
  std::size_t count = 0;
  for (const auto& [id, keys] : keys_) count += keys.secrets.size();
  return count;
}

void Checkpoints::sweep() {
  const std::lock_guard lock(mutex_);
  std::set<std::string> stored;
  std::int64_t next = 0;
  for (const Kind kind : {Kind::checkpoint, Kind::paused}) {
    for (const checkpoint::Listing& listing : store_.list(kind)) {
      if (!listing.record) continue;
      stored.insert(listing.record->id);
      if (next == 0 || listing.record->expires_ns < next) next = listing.record->expires_ns;
    }
  }
  std::erase_if(keys_, [&](const auto& entry) { return !stored.contains(entry.first); });
  // Setting it makes it unreadable again, and a time of zero turns it off.
  const itimerspec time{.it_value = timespec_of(next)};
  ::timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &time, nullptr);
  store_.sweep();
}

}  // namespace mayfly::pool

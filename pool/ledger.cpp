#include "pool/ledger.h"

#include <sys/stat.h>
#include <sys/statvfs.h>

#include "lib/api/refusal.h"
#include "pool/admission.h"

namespace mayfly::pool {
namespace {

struct Filesystem {
  static Filesystem of(const std::string& folder) {
    struct statvfs facts {};
    struct stat status {};
    // One with no bound, such as ramfs, has no blocks at all.
    if (::statvfs(folder.c_str(), &facts) != 0 || ::stat(folder.c_str(), &status) != 0 || facts.f_blocks == 0)
      return {};
    return {status.st_dev, facts.f_bavail * facts.f_frsize,
            std::min(GiB, facts.f_blocks * facts.f_frsize / 20)};
  }

  dev_t device = 0;
  std::uint64_t free = std::uint64_t{1} << 60;
  std::uint64_t reserve = 0;
};

}  // namespace

Ledger::Ledger(Home home, const Capacity& capacity)
    : home_(std::move(home)),
      sandboxes_{"max_sandboxes", capacity.sandboxes, &Tenant::max_sandboxes, &Account::sandboxes},
      guest_memory_{"max_memory",
                    capacity.memory == Capacity().memory ? memory_for_guests() : capacity.memory,
                    &Tenant::max_memory, &Account::memory},
      connections_("the pool's connections and detached commands", capacity.clients),
      memory_("the pool's memory for requests", std::min(available_host_memory() / 4, 4 * GiB)),
      own_background_(capacity.clients / 2, "detached commands and inbound connections in the pool",
                      [this] { return take_connection(""); }) {}

// A fifth is kept back, for the reserve and for what the server itself stores.
Ledger::DiskRoom Ledger::find_disk_room(const std::vector<Tenant>& tenants) {
  const Filesystem run = Filesystem::of(home_.run), data = Filesystem::of(home_.data);
  std::uint64_t for_data = data.free;
  for (const Tenant& tenant : tenants) for_data += Storage(home_, tenant.name).measure();
  if (run.device == data.device) return {for_data / 5 * 2, for_data / 5 * 2};
  return {run.free / 5 * 4, for_data / 5 * 4};
}

void Ledger::replace(const std::vector<Tenant>& tenants) {
  if (!disk_room_ && !tenants.empty()) disk_room_ = find_disk_room(tenants);
  connections_.set_tenants(tenants.size());
  memory_.set_tenants(tenants.size());
  const std::lock_guard lock(mutex_);
  tenants_.clear();
  for (Tenant tenant : tenants) {
    tenant.max_disk = tenant.max_disk.value_or(disk_room_->for_scratch / tenants.size());
    tenant.max_stored = tenant.max_stored.value_or(disk_room_->for_storage / tenants.size());
    if (const auto known = accounts_.find(tenant.name); known != accounts_.end())
      known->second.take_limits(tenant);
    tenants_[tenant.name] = std::make_shared<Tenant>(tenant);
  }
}

std::size_t Ledger::tenant_count() const {
  const std::lock_guard lock(mutex_);
  return tenants_.size();
}

Result<std::shared_ptr<const Tenant>> Ledger::find(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  const auto found = tenants_.find(name);
  if (found == tenants_.end()) return fail(ErrorKind::forbidden, "there is no tenant '{}'", name);
  return found->second;
}

void Account::take_limits(const Tenant& tenant) {
  storage.set_limit(tenant.max_stored.value_or(UINT64_MAX));
  governor.set_max_disk(tenant.max_disk.value_or(UINT64_MAX));
}

Account& Ledger::account(const std::string& name) {
  const std::lock_guard lock(mutex_);
  const auto [entry, is_new] = accounts_.try_emplace(name, home_, name);
  if (is_new && tenants_.contains(name)) entry->second.take_limits(*tenants_[name]);
  return entry->second;
}

// Half of the pool is set aside in equal parts, but no more for a tenant than its own limit lets it use.
// Unlike with Shares, the pool's own user has no part, and a sole tenant may have everything.
std::uint64_t Ledger::share_of(const Allotment& what, const std::string& name) const {
  if (tenants_.size() < 2) return UINT64_MAX;
  const std::uint64_t part = (what.total + 2 * tenants_.size() - 1) / (2 * tenants_.size());
  std::uint64_t taken = 0, set_aside = 0;
  for (const auto& [other, limits] : tenants_) {
    if (other == name) continue;
    const std::uint64_t used = accounts_.contains(other) ? accounts_.at(other).*what.used : 0;
    const std::uint64_t promised = std::min(part, (*limits).*what.limit);
    taken += used;
    set_aside += promised - std::min(promised, used);
  }
  // Each part is rounded up, so with many tenants the parts could add up to the whole pool.
  taken += std::min(set_aside, what.total / 2);
  return std::max(part, what.total - std::min(what.total, taken));
}

std::uint64_t Ledger::fullest_share_percent() const {
  const std::lock_guard lock(mutex_);
  std::uint64_t most = 0;
  for (const auto& [name, account] : accounts_) {
    for (const Allotment& what : {sandboxes_, guest_memory_}) {
      if (account.*what.used > 0) most = std::max(most, account.*what.used * 100 / share_of(what, name));
    }
  }
  return std::min<std::uint64_t>(most, 100);
}

Result<Ledger::Room> Ledger::take_room(const Tenant& tenant, std::uint64_t memory) {
  if (memory > tenant.max_memory) {
    return api::refuse(ErrorKind::past_ceiling, "memory",
                       fmt::format("{} has only {} in all", tenant.name, format_size(tenant.max_memory)));
  }
  Account& use = account(tenant.name);
  TRY(use.governor.disk_room());
  TRY(check_reserve());
  const std::lock_guard lock(mutex_);
  const auto full = [&](const std::string& why) {
    return with_hint(fail(ErrorKind::full, "{} is at its quota: {}", tenant.name, why),
                     "ask for less, remove a sandbox, or wait for a build to end");
  };
  if (use.sandboxes >= tenant.max_sandboxes)
    return full(fmt::format("it has {} sandboxes (max_sandboxes)", use.sandboxes));
  if (use.memory > tenant.max_memory - memory) {
    return full(fmt::format("its sandboxes have {} of {} (max_memory)", format_size(use.memory),
                            format_size(tenant.max_memory)));
  }
  for (const auto& [what, more] : {std::pair(sandboxes_, std::uint64_t{1}), {guest_memory_, memory}}) {
    if (use.*what.used + more > share_of(what, tenant.name))
      return full(fmt::format("this would take it past its share of the pool's {}", what.key));
  }
  ++use.sandboxes;
  use.memory += memory;
  return Room(this, [this, &use, memory](void*) {
    const std::lock_guard leaving(mutex_);
    --use.sandboxes;
    use.memory -= memory;
  });
}

Result<Ledger::Room> Ledger::take_connection(const std::string& name) {
  const auto holding = connections_.open(name);
  TRY(holding->grow(1));
  return holding;
}

Result<Ledger::Room> Ledger::take_background(const std::string& name) {
  if (name.empty()) return own_background_.take();
  TRY(connections_.check_spare(name));
  return take_connection(name);
}

Result<> Ledger::admit_request(const std::string& name) {
  TRY(connections_.check_spare(name));
  return account(name).storage.charge(KiB);  // for its records in a log
}

std::function<Result<>(std::uint64_t)> Ledger::memory_meter(const std::string& name) {
  return std::bind_front(&SharedResource::Holding::grow, memory_.open(name));
}

checkpoint::TenantLimits Ledger::checkpoint_limits(const std::string& name) {
  const auto tenant = find(name);
  if (!tenant) return {.tenants = tenant_count()};
  return {(*tenant)->max_checkpoints, account(name).storage.room_for_checkpoints(), tenant_count()};
}

Result<> Ledger::check_reserve() const {
  for (const std::string& folder : {home_.run, home_.data}) {
    if (const Filesystem disk = Filesystem::of(folder); disk.free < disk.reserve)
      return fail(ErrorKind::unavailable,
                  "the server's disk is nearly full, and the rest is kept for live sandboxes");
  }
  return {};
}

}  // namespace mayfly::pool

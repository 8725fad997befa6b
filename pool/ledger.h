// The tenants, and what each has of all that they share. docs/gateway.md lists those things.
#pragma once

#include "pool/config.h"
#include "pool/governor.h"

namespace mayfly::pool {

// What a tenant has. It outlasts the tenant's removal from the configuration, as its sandboxes do.
struct Account {
  Account(const Home& home, const std::string& name) : storage(home, name), governor(name, storage) {}
  void take_limits(const Tenant& tenant);

  Storage storage;
  Governor governor;
  std::uint64_t sandboxes = 0;  // these two are under the ledger's mutex
  std::uint64_t memory = 0;
};

// Any thread may call these. An empty name stands for the pool's own user.
class Ledger {
 public:
  using Room = std::shared_ptr<void>;

  Ledger(Home home, const Capacity& capacity);

  // Sandboxes that exist go on, and still count against a tenant of their name.
  void replace(const std::vector<Tenant>& tenants);
  std::size_t tenant_count() const;

  // Fails as `forbidden`.
  Result<std::shared_ptr<const Tenant>> find(const std::string& name) const;
  Account& account(const std::string& name);

  // Room for one sandbox, until its last copy is destroyed. Fails as `full` at once: a tenant that waited for
  // its own quota would hold up the others in the pool's queue.
  Result<Room> take_room(const Tenant& tenant, std::uint64_t memory);

  // For the metrics: a cluster must grow when one tenant has used up its share, even if the others' are free.
  std::uint64_t fullest_share_percent() const;

  // A connection has a thread and descriptors. So do a detached command and an inbound connection, which are
  // taken as `background`, and leave some room for connections.
  Result<Room> take_connection(const std::string& name);
  Result<Room> take_background(const std::string& name);

  // For a request that may make the tenant hold or keep more.
  Result<> admit_request(const std::string& name);
  std::function<Result<>(std::uint64_t)> memory_meter(const std::string& name);

  checkpoint::TenantLimits checkpoint_limits(const std::string& name);

  // Fails as `unavailable` while a disk's free space is down to the reserve that live sandboxes need in order
  // to end.
  Result<> check_reserve() const;

 private:
  struct DiskRoom {
    std::uint64_t for_scratch = 0;
    std::uint64_t for_storage = 0;
  };
  DiskRoom find_disk_room(const std::vector<Tenant>& tenants);

  // Something of which each sandbox takes an amount.
  struct Allotment {
    const char* key;
    std::uint64_t total;
    std::uint64_t Tenant::*limit;
    std::uint64_t Account::*used;
  };
  // The most that the tenant may have of it now. With the mutex held.
  std::uint64_t share_of(const Allotment& what, const std::string& name) const;

  const Home home_;
  const Allotment sandboxes_;
  const Allotment guest_memory_;
  SharedResource connections_;
  SharedResource memory_;
  Quota own_background_;
  std::optional<DiskRoom> disk_room_;  // as it was when the first tenants came; only replace() uses it
  mutable std::mutex mutex_;
  std::map<std::string, std::shared_ptr<const Tenant>> tenants_;
  std::map<std::string, Account> accounts_;
};

}  // namespace mayfly::pool

// How tenants share something of which the server has a fixed amount. Half of it is set aside for them in
// equal parts, and the other half goes to whoever asks first. So a busy tenant can have more than an equal
// part, and cannot leave another with nothing.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "lib/base/error_kind.h"

namespace mayfly {

// By tenant. The server's own user has the empty name.
using Uses = std::map<std::string, std::uint64_t>;

struct Shares {
  // The server's own user has a part too.
  std::uint64_t guarantee() const { return tenants == 0 ? 0 : total / 2 / (tenants + 1); }

  // The most that this tenant may have in all, while the others have what `uses` says.
  std::uint64_t limit_for(const std::string& tenant, const Uses& uses) const {
    std::uint64_t taken = 0;
    std::size_t absent = tenants;
    for (const auto& [other, used] : uses) {
      if (other == tenant) continue;
      taken += std::max(used, guarantee());
      if (absent > 0) --absent;
    }
    taken += absent * guarantee();
    return std::max(guarantee(), total - std::min(total, taken));
  }

  std::uint64_t total = 0;
  std::size_t tenants = 0;
};

// Counts what each tenant holds of something in memory. Any thread may call these.
class SharedResource {
 public:
  // What one request holds, until this is destroyed. It must not outlive the resource.
  class Holding {
   public:
    Holding(SharedResource& resource, std::string tenant) : resource_(resource), tenant_(std::move(tenant)) {}
    Holding(const Holding&) = delete;
    Holding& operator=(const Holding&) = delete;
    ~Holding() {
      const std::lock_guard lock(resource_.mutex_);
      resource_.uses_[tenant_] -= amount_;
      if (resource_.uses_[tenant_] == 0) resource_.uses_.erase(tenant_);
    }

    // Fails as `full`. A tenant's only holding may grow past its share, so that its largest request is
    // possible. The error has no number in it, since that would tell of the other tenants.
    Result<> grow(std::uint64_t amount) {
      const std::lock_guard lock(resource_.mutex_);
      std::uint64_t& used = resource_.uses_[tenant_];
      if (used > amount_ && used + amount > resource_.shares_.limit_for(tenant_, resource_.uses_))
        return resource_.refuse(tenant_);
      used += amount;
      amount_ += amount;
      return {};
    }

   private:
    SharedResource& resource_;
    const std::string tenant_;
    std::uint64_t amount_ = 0;
  };

  SharedResource(const char* what, std::uint64_t total) : what_(what), shares_{total} {}

  void set_tenants(std::size_t count) {
    const std::lock_guard lock(mutex_);
    shares_.tenants = count;
  }

  std::shared_ptr<Holding> open(const std::string& tenant) {
    return std::make_shared<Holding>(*this, tenant);
  }

  // Fails once the tenant is close to its limit. What is left is for the requests that free something.
  Result<> check_spare(const std::string& tenant) {
    const std::lock_guard lock(mutex_);
    const std::uint64_t used = uses_.contains(tenant) ? uses_[tenant] : 0;
    if (used + shares_.guarantee() / 4 > shares_.limit_for(tenant, uses_)) return refuse(tenant);
    return {};
  }

 private:
  Failure refuse(const std::string& tenant) const {
    return with_hint(
        fail(ErrorKind::full, "{} has all of its share of {}", tenant.empty() ? "this user" : tenant, what_),
        "try again when some of its requests have ended");
  }

  const char* const what_;
  std::mutex mutex_;
  Shares shares_;
  Uses uses_;
};

}  // namespace mayfly

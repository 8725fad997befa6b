// Where checkpoints and paused sandboxes are kept, under home.data/checkpoints. Each is one folder:
//
//   ID[@TENANT][+NAME]/               a checkpoint
//   paused-SANDBOX[@TENANT][+NAME]/   a paused sandbox
//   .held-RANDOM[@TENANT]/            one being written, a fork's, or one removed while a sandbox used it
//
// A folder has a hard link to every file that it needs, so any folder can go without harm to another. Whoever
// uses a folder holds its shared lock, and a .held folder goes as soon as nobody does. Whoever opens, renames
// or removes a folder holds the lock of the whole store.
#pragma once

#include <memory>
#include <optional>

#include "lib/base/locations.h"
#include "lib/base/units.h"
#include "lib/store/shares.h"
#include "sandbox/checkpoint/record.h"

namespace mayfly::checkpoint {

inline constexpr std::uint64_t default_quota = 20 * GiB;
inline constexpr Duration default_ttl = std::chrono::hours(24);

// Files whose names start like this are in a draft only for a moment, and do not count against the quota.
inline constexpr std::string_view staging_prefix = "staged-";

// One folder, held.
class Checkpoint {
 public:
  Checkpoint(std::string root, std::string entry, Fd folder)
      : root_(std::move(root)), entry_(std::move(entry)), folder_(std::move(folder)) {}
  ~Checkpoint();

  int folder() const { return folder_.get(); }

  // For a draft. Each adds a file to the record.
  Result<> seal(const std::string& name);
  Result<> add(const std::string& name, std::string_view bytes);
  Result<> link_from(const Checkpoint& other, const std::string& name);

  Record record;
  Contents contents;

 private:
  friend class Store;

  std::string root_;
  std::string entry_;
  Fd folder_;
};

struct Listing {
  std::string entry;  // the folder's name
  Kind kind;
  std::string id;  // a paused sandbox is known by its own id
  std::string tenant;
  std::string name;
  Result<Record> record;
};

// What one tenant may have in the store.
struct TenantLimits {
  std::size_t count = SIZE_MAX;      // max_checkpoints
  std::uint64_t bytes = UINT64_MAX;  // what its max_stored leaves
  std::size_t tenants = 0;           // how many share the quota
};

// A `ref` is an id or a name. One that names nothing, or something that has expired, is `not_found`.
class Store {
 public:
  explicit Store(const Home& home, std::uint64_t quota = default_quota)
      : root_(home.data + "/checkpoints"), quota_(quota) {}

  // A tenant sees only its own, within its limits. With no tenant, all are seen, but a name
  // stands only for one that is no tenant's.
  Store seen_by(std::string tenant, const TenantLimits& limits = {}) const;

  // Oldest first.
  std::vector<Listing> list(Kind kind) const;
  Result<Listing> find(Kind kind, const std::string& ref) const;

  // These refuse one that is damaged or newer as `invalid`. Only open() looks at more than the record.
  Result<Record> read(Kind kind, const std::string& ref) const;
  Result<std::shared_ptr<const Checkpoint>> open(Kind kind, const std::string& ref) const;

  // Its files go once no sandbox and no other checkpoint uses them.
  Result<> remove(Kind kind, const std::string& ref) const;

  // A folder for this record, which vanishes unless it is published. A name that is taken is a `conflict`.
  Result<std::shared_ptr<Checkpoint>> make_draft(Record record) const;

  // Adds a file that has a life outside the store, such as an image. `name` must stand for its content.
  Result<> import_file(Checkpoint& draft, const std::string& name, int file) const;

  // The checkpoint appears whole and flushed, or not at all. Past the quota, this fails as `full`.
  Result<> publish(Checkpoint& draft) const;

  // Of a tenant, these are about its own.
  std::uint64_t bytes_used() const;
  std::uint64_t room() const;
  Failure over_quota() const;

  // Removes what has expired and what crashes left. A folder whose record cannot be read has no known
  // expiry, so it goes at `max_age`. Returns how many checkpoints and paused sandboxes went.
  std::size_t sweep(Duration max_age = Duration::max()) const;

 private:
  std::vector<std::string> entries() const;
  Uses uses(bool by_tenant) const;
  std::uint64_t limit() const;
  Listing describe(const std::string& entry) const;
  bool can_see(const Listing& listing) const { return tenant_.empty() || listing.tenant == tenant_; }
  Result<> check_place_is_free(const Record& record) const;
  Result<> hide(const std::string& entry) const;

  std::string root_;
  std::uint64_t quota_;
  std::string tenant_;
  TenantLimits limits_;
};

// As errors name it.
std::string title_of(Kind kind, const std::string& ref);

}  // namespace mayfly::checkpoint

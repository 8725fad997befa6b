// All that one tenant keeps on the server's disk, held to its max_stored.
//
// To measure it means to look at every file, which is too slow for each request. So an estimate grows with
// all that is admitted. Nothing is refused on the estimate alone: the files are measured first.
#pragma once

#include <atomic>
#include <mutex>

#include "sandbox/mounts/blob_store.h"

namespace mayfly::pool {

// Any thread may call these.
class Storage {
 public:
  Storage(Home home, std::string tenant) : home_(std::move(home)), tenant_(std::move(tenant)) {}

  std::uint64_t limit() const { return limit_; }
  void set_limit(std::uint64_t bytes) { limit_ = bytes; }

  // For bytes that are about to be written. Fails as `full` if they do not fit, even without the tenant's old
  // uploads.
  Result<> charge(std::uint64_t bytes);

  // For bytes that have been written without asking, as a log's are.
  void add(std::uint64_t bytes);
  void count_checkpoints();

  // The bytes that are left, and the most that the tenant's checkpoints may take in all.
  std::uint64_t room();
  std::uint64_t room_for_checkpoints();

  // Counts these bytes while the token lives, for files that no measurement would find yet.
  std::shared_ptr<void> reserve(std::uint64_t bytes);

  // For one upload. All that are under way may together bring `max_sent`.
  BlobStore::Meter upload_meter(std::uint64_t max_sent);

  // Also keeps the tenant's logs within their part. Returns the total.
  std::uint64_t measure();

 private:
  std::uint64_t estimate() const { return checkpoints_ + others_ + reserved_; }
  void measure_locked();
  std::uint64_t room_for_logs() const;

  const Home home_;
  const std::string tenant_;
  std::atomic<std::uint64_t> limit_ = UINT64_MAX;
  std::atomic<std::uint64_t> uploading_ = 0;
  std::mutex mutex_;
  bool is_measured_ = false;
  std::uint64_t checkpoints_ = 0;
  std::uint64_t others_ = 0;
  std::uint64_t reserved_ = 0;
};

// Removes logs of the tenant's, or of the pool's own user's, until they fit. Only the logs of sandboxes that
// have ended for good can go. Returns the size of those that stay.
std::uint64_t trim_ended_logs(const Home& home, const std::string& tenant, std::uint64_t max_bytes);

}  // namespace mayfly::pool

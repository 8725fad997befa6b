// What a remote client's mounts need on the server: the chunks of disks that it has sent, the disks that are
// made of them, and the changes that wait for it. The tars for its builds are here too.
//
// Each tenant has its own, so none can learn what another has sent. The host never reads a disk or a stream
// of changes as more than bytes.
#pragma once

#include "lib/base/sha256.h"
#include "lib/policy/spec.h"
#include "lib/store/blob_folder.h"
#include "sandbox/mounts/waiting_changes.h"
#include "workspace/workspace.h"

namespace mayfly {

inline constexpr std::size_t max_sent_chunk_size = 4 * MiB;

// The most that a guest with such a disk can need to tell of its changes to one mount.
inline std::uint64_t max_change_stream(std::uint64_t disk) { return disk + 256 * MiB; }

class BlobStore {
 public:
  // The quota holds for the chunks, for the disks and for the tars, of which the oldest go, and for the
  // changes.
  BlobStore(const Home& home, const std::string& tenant, std::uint64_t quota = default_max_sent)
      : folder_(home.data + "/depots/@" + tenant), quota_(quota) {}

  // It counts as a use of the chunk.
  bool has_chunk(const std::string& sha256) const { return chunks().use(sha256); }

  // Asked before an upload takes more room on the disk.
  using Meter = std::function<Result<>(std::uint64_t bytes)>;

  // Each chunk comes behind its size in 8 bytes.
  Result<> add_chunks(const NextBytes& next, const Meter& meter) const;

  // These fail as `not_found`. A context is a tar for a build, under the name that its sender chose.
  Result<Fd> open_chunk(const std::string& sha256) const;
  Result<std::string> context_path(const std::string& name) const;

  Result<> add_context(const std::string& name, const NextBytes& next, const Meter& meter) const;

  // A chunk that is missing is a `conflict`.
  Result<std::vector<MountDisk>> assemble(const std::vector<SentDisk>& disks) const;

  // The room that assemble() would take.
  std::uint64_t room_needed(const std::vector<SentDisk>& disks) const;

  std::uint64_t bytes_used() const;
  // Of all but the changes, and the disks that are in use. Returns the bytes freed.
  std::uint64_t trim(Duration max_age, std::uint64_t room_for_files, std::uint64_t room_for_disks) const;

  WaitingChanges changes() const { return {folder_ + "/changes", quota_}; }

  // The tenants that have a blob store.
  static std::vector<std::string> tenants(const Home& home);
  // Of every tenant, but for the changes. Returns the bytes freed.
  static std::uint64_t trim_all(const Home& home, Duration max_age, bool empties_caches);

 private:
  BlobFolder chunks() const { return {folder_ + "/pieces", Flush::no}; }
  // A context's name is its sender's word, which nothing checks.
  BlobFolder contexts() const { return {folder_ + "/contexts", Flush::no}; }
  Result<> check_upload_size(std::uint64_t size) const;
  Result<> write_disk(const SentDisk& disk, const std::string& folder) const;

  std::string folder_;
  std::uint64_t quota_;
};

}  // namespace mayfly

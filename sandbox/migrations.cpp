#include "sandbox/migrations.h"

#include <unistd.h>

#include "lib/base/files.h"
#include "lib/base/text.h"
#include "lib/store/formats.h"
#include "sandbox/machine/leftovers.h"
#include "workspace/record_store.h"

namespace mayfly {
namespace {

using namespace workspace;

struct SavedMount1 {
  Mount mount;
  Manifest manifest;
  bool has_git = false;
  Progress progress;  // of the review folder, if there is one
  Uploads uploads;

  MAYFLY_STORED("saved mount 1", mount, manifest, has_git, progress, uploads)
};

struct SavedWorkspace1 {
  std::vector<SavedMount1> mounts;
  ProtectedPaths protected_paths;
  std::string review;
  std::vector<SavedSentDisk> sent;

  MAYFLY_STORED("workspace 1", mounts, protected_paths, review, sent)
};

SavedWorkspace migrate(SavedWorkspace1 old) {
  SavedWorkspace saved{
      {}, std::move(old.protected_paths), old.review, !old.review.empty(), std::move(old.sent)};
  for (auto& [mount, manifest, has_git, progress, uploads] : old.mounts) {
    MountRecord record{.has_delivered = progress.nodes.size() > progress.brought.size()};
    if (old.review.empty()) {
      record.in_source = std::move(progress);
    } else {
      record.in_source = {.nodes = progress.brought, .brought = progress.brought};
      record.review = old.review;
      record.in_review = std::move(progress);
    }
    for (const auto& [path, sha256] : uploads)
      saved.history.uploads.push_back({mount.guest_path(path), sha256});
    saved.mounts.push_back({std::move(mount), std::move(manifest), has_git, std::move(record)});
  }
  return saved;
}

// A folder of sent mounts had one of these for each sandbox, and one for the mounts as they were packed.
struct SentState1 {
  SentSettings settings() const { return {is_copy, discard, changes_to, {}, log}; }

  std::vector<std::string> exclude, include;
  bool discard = false;
  std::string changes_to;
  std::uint64_t max_bytes = 0;
  std::string log;
  bool is_copy = false;
  std::uint64_t disks = 0;
  std::string workspace;

  MAYFLY_STORED("sent state 1", exclude, include, discard, changes_to, max_bytes, log, is_copy, disks,
                workspace)
};

// A server had a file named ID-MOUNT for each of a sandbox's mounts.
Result<> migrate_streams(const WaitingChanges& waiting, const std::string& id,
                         const std::vector<std::string>& mounts, bool has_ended) {
  const auto old_path = [&](const std::string& mount) {
    return fmt::format("{}/{}-{}", waiting.folder(), id, mount);
  };
  const WaitingChanges::Draft draft = TRY(waiting.make_draft());
  struct stat status {};
  for (const auto& mount : mounts) {
    ::stat(old_path(mount).c_str(), &status);
    TRY(check(::link(old_path(mount).c_str(), (draft.path() + "/" + mount).c_str()), "cannot link a stream"));
  }
  if (!waiting.latest(id))
    TRY(waiting.publish(draft, {.sandbox = id,
                                .has_streams = true,
                                .taken_ns = status.st_mtime * 1'000'000'000,
                                .history = {{{id}}},
                                .is_last = has_ended}));
  for (const auto& mount : mounts) ::unlink(old_path(mount).c_str());
  return {};
}

}  // namespace

// Version 1 has no first line.
Result<SavedWorkspace> decode_saved_workspace(std::string_view bytes) {
  constexpr std::string_view what = "the record of the saved mounts";
  if (bytes.starts_with(stored::saved_workspace.name))
    return stored::decode<SavedWorkspace>(stored::saved_workspace, bytes, what);
  return stored::decode_body<SavedWorkspace1>(stored::Body::parse(bytes, true), what).map(migrate);
}

// Each step can be repeated, and the file that marks version 1 goes last.
Result<> migrate_sent_mounts(const std::string& folder) {
  const std::string first_path = join_path(folder, sent_mounts_1_file);
  if (!exists(first_path)) return {};
  for (const auto& name : names_in(folder)) {
    if (!is_sandbox_id(name)) continue;
    const auto old = stored::read<SentState1>(stored::sent_mounts, join_path(folder, name));
    if (!old) continue;
    const SavedWorkspace saved = TRY(decode_saved_workspace(old->workspace));
    for (std::size_t disk = 0; disk < saved.mounts.size(); ++disk) {
      auto [mount, manifest, has_git, record] = saved.mounts[disk];
      record.guards = {std::move(manifest.withheld), saved.protected_paths, has_git};
      TRY(RecordStore(folder).store({name}, disk, record));
    }
    TRY(stored::replace(stored::sent_mounts, join_path(folder, name), old->settings()));
  }
  const auto first = TRY(stored::read<SentState1>(stored::sent_mounts, first_path));
  SavedWorkspace packed = TRY(decode_saved_workspace(first.workspace));
  TRY(stored::replace(
      stored::sent_mounts, folder + "/base",
      SentBase{"", first.exclude, first.include, first.max_bytes, first.settings(), std::move(packed)}));
  return remove_tree(first_path);
}

void migrate_bare_streams(const WaitingChanges& waiting,
                          const std::function<bool(const std::string& sandbox)>& has_ended) {
  std::map<std::string, std::vector<std::string>> mounts_by_sandbox;
  for (const auto& name : names_in(waiting.folder())) {
    const auto parts = split(name, '-');
    if (parts.size() == 2 && is_sandbox_id(parts[0]) && parts[1].size() == 1)
      mounts_by_sandbox[std::string(parts[0])].emplace_back(parts[1]);
  }
  for (const auto& [id, mounts] : mounts_by_sandbox)
    (void)migrate_streams(waiting, id, mounts, has_ended(id));
}

}  // namespace mayfly

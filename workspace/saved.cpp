#include "workspace/saved.h"

#include "lib/base/files.h"
#include "workspace/protected_paths.h"
#include "workspace/state.h"

namespace mayfly {

using namespace workspace;

namespace {

// The guest has its own copy of the files, so a source that is gone only makes write-back fail. A symlink
// that has appeared on the way would lead to a folder that nobody checked, so that counts as gone.
Fd open_source(const Mount& mount) {
  if (real_path(mount.root()) != mount.root()) return {};
  return open_file(mount.root(), (mount.single_file ? O_PATH : O_RDONLY) | O_DIRECTORY).value_or(Fd());
}

}  // namespace

Result<> Workspace::save(SavedWorkspace& saved) {
  State& state = *state_;
  std::vector<std::string> notes;
  if (state.has_writable()) TRY(state.finish_earlier_write_backs(notes));
  std::vector<MountRecord> records = TRY(state.load_records({state.lineage}));
  saved = {.protected_paths = state.protected_paths,
           .review = state.review,
           .is_kept_from_source = state.routing.has_review || state.routing.is_kept_from_source};
  for (std::size_t disk = 0; disk < state.mounts.size(); ++disk) {
    const PackedMount& packed = state.mounts[disk];
    saved.mounts.push_back({packed.mount, packed.manifest, packed.has_git, std::move(records[disk])});
  }
  return {};
}

Result<std::unique_ptr<Workspace>> Workspace::reopen(const WorkspaceSpec& spec, const Home& home,
                                                     const std::string& sandbox_id, SavedWorkspace saved,
                                                     Origin origin) {
  if (saved.mounts.size() != origin.disks.size()) return fail("the saved mounts are damaged");
  std::unique_ptr<Workspace> self(new Workspace(std::make_unique<State>(spec, home, sandbox_id)));
  State& state = *self->state_;
  const bool keeps_review = origin.is_resumed && !saved.review.empty() &&
                            real_path(spec.changes_to).value_or(spec.changes_to) == saved.review;
  state.review = keeps_review ? saved.review : TRY(make_review_folder(spec, home));
  state.routing.is_copy = origin.is_copy;
  state.routing.is_kept_from_source = origin.is_copy && saved.is_kept_from_source;
  state.routing.syncs_on_a_timer |= origin.syncs_on_a_timer;
  state.protected_paths = std::move(saved.protected_paths);
  for (const auto& path : spec.protect)
    protect(state.protected_paths, TRY(absolute_path(path)), Reason::run_settings);
  if (!origin.records_folder.empty()) {
    state.records = RecordStore(origin.records_folder);
    state.lineage = origin.lineage;
  }
  for (std::size_t disk = 0; disk < saved.mounts.size(); ++disk) {
    auto& [mount, manifest, has_git, record] = saved.mounts[disk];
    state.mounts.push_back({mount, Filter(mount, spec.exclude, spec.include), open_source(mount), Fd(),
                            std::move(manifest), has_git});
    state.disks.push_back({std::move(origin.disks[disk]), mount.guest, mount.writable, mount.single_file});
    if (!origin.is_resumed) record.inherit();
    if (state.records.is_local()) TRY(state.store_record(disk, record));
  }
  return self;
}

}  // namespace mayfly

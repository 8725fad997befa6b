// The part of Workspace that goes into a checkpoint, and comes out of one.
//
// This is stored data. A change to the fields() of anything below, or of what it holds, is a new version of
// the format in sandbox/checkpoint/record.h. The sample in tests/fixtures shows when one was missed.

#include "base/files.h"
#include "base/wire.h"
#include "workspace/protected_paths.h"
#include "workspace/state.h"

namespace mayfly {
namespace {

using namespace workspace;

struct SavedMount {
  Mount mount;
  Manifest manifest;
  bool has_git = false;
  Progress progress;
  Uploads uploads;
  void fields(auto& visit) { visit(mount, manifest, has_git, progress, uploads); }
};

struct SavedSentDisk {
  std::string guest_path;
  bool writable = false;
  bool single_file = false;
  std::string sha256;
  void fields(auto& visit) { visit(guest_path, writable, single_file, sha256); }
};

struct SavedState {
  std::vector<SavedMount> mounts;
  ProtectedPaths protected_paths;
  std::string review;
  std::vector<SavedSentDisk> sent;  // in place of mounts
  void fields(auto& visit) { visit(mounts, protected_paths, review, sent); }
};

// The guest has its own copy of the files, so a source that is gone only makes write-back fail. A symlink
// that has appeared on the way would lead to a folder that nobody checked, so that counts as gone.
Fd open_source(const Mount& mount) {
  if (real_path(mount.root()) != mount.root()) return {};
  return open_file(mount.root(), (mount.single_file ? O_PATH : O_RDONLY) | O_DIRECTORY).value_or(Fd());
}

}  // namespace

std::string Workspace::save() const {
  SavedState saved{.protected_paths = state_->protected_paths, .review = state_->review};
  for (std::size_t disk = 0; disk < state_->mounts.size(); ++disk) {
    const PackedMount& packed = state_->mounts[disk];
    const History& history = state_->histories[disk];
    saved.mounts.push_back(
        {packed.mount, packed.manifest, packed.has_git, history.progress, history.uploads});
  }
  for (const MountDisk& disk : state_->disks) {
    if (is_sent()) saved.sent.push_back({disk.guest_path, disk.writable, disk.single_file, disk.sha256});
  }
  return wire::encode(saved);
}

Result<std::unique_ptr<Workspace>> Workspace::reopen(const WorkspaceSpec& spec, const Home& home,
                                                     const std::string& sandbox_id, Saved from) {
  auto saved = wire::decode<SavedState>(from.state);
  if (!saved || saved->mounts.size() + saved->sent.size() != from.disks.size())
    return fail("the saved mounts are damaged");
  auto state = std::make_unique<State>(State{spec, home, sandbox_id});
  const bool keeps_review =
      from.is_same_sandbox && !saved->review.empty() && real_path(spec.changes_to) == saved->review;
  state->review = keeps_review ? saved->review : TRY(make_review_folder(spec, home));
  state->protected_paths = std::move(saved->protected_paths);
  for (const auto& path : spec.protect)
    protect(state->protected_paths, TRY(absolute_path(path)), Reason::run_settings);

  // Earlier write-backs count only if later ones go to the same place.
  const bool keeps_progress = keeps_review || (saved->review.empty() && state->review.empty());
  for (std::size_t disk = 0; disk < saved->mounts.size(); ++disk) {
    auto& [mount, manifest, has_git, progress, uploads] = saved->mounts[disk];
    state->mounts.push_back({mount, Filter(mount, spec.exclude, spec.include), open_source(mount), Fd(),
                             std::move(manifest), has_git});
    state->disks.push_back({std::move(from.disks[disk]), mount.guest, mount.writable, mount.single_file});
    state->histories[disk] = {keeps_progress ? std::move(progress) : progress.without_write_backs(),
                              std::move(uploads)};
  }
  for (const auto& [guest_path, writable, single_file, sha256] : saved->sent)
    state->disks.push_back(
        {std::move(from.disks[state->disks.size()]), guest_path, writable, single_file, sha256});
  return std::unique_ptr<Workspace>(new Workspace(std::move(state)));
}

}  // namespace mayfly

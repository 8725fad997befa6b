#include "sandbox/workspace/workspace.h"

#include <algorithm>

#include "base/files.h"
#include "base/process.h"
#include "sandbox/workspace/git_layout.h"
#include "sandbox/workspace/write_back.h"

namespace mayfly {
namespace {

using namespace workspace;

// Empty if the changes are not for review.
Result<std::string> make_review_folder(const WorkspaceSpec& spec) {
  if (spec.changes_to.empty()) return "";
  if (spec.discard) return fail("--discard and --changes-to contradict each other");
  TRY(make_directories(spec.changes_to, 0777));
  if (!TRY(list_directory(spec.changes_to)).empty()) {
    return with_hint(fail("cannot put changes in {}: it is not empty", spec.changes_to),
                     "name a new or empty folder, so that it holds this run's changes alone");
  }
  return real_path(spec.changes_to);
}

// Each write-back gets its own, so that a later one never overwrites what an earlier one kept.
std::string unused_rescue_folder(const Home& home, const std::string& sandbox_id) {
  const std::string first = fmt::format("{}/kept/{}", home.data, sandbox_id);
  std::string folder = first;
  for (int number = 2; exists(folder); ++number) folder = fmt::format("{}-{}", first, number);
  return folder;
}

void append(std::vector<std::string>& lines, const std::vector<std::string>& more) {
  lines.insert(lines.end(), more.begin(), more.end());
}

}  // namespace

std::vector<std::string> git_identity_variables() {
  std::vector<std::string> variables;
  for (const char* name :
       {"GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"}) {
    if (const auto value = environment_variable(name))
      variables.push_back(fmt::format("{}={}", name, *value));
  }
  return variables;
}

struct Workspace::State {
  WorkspaceSpec spec;
  Home home;
  std::string sandbox_id;
  Destination destination;
  std::vector<PackedMount> mounts;
  std::vector<MountDisk> disks;
  std::map<std::size_t, MountWriter> writers;  // by disk, from its first write-back on
};

Workspace::Workspace(std::unique_ptr<State> state) : state_(std::move(state)) {}

Workspace::~Workspace() = default;

Result<std::unique_ptr<Workspace>> Workspace::prepare(const WorkspaceSpec& spec, const Home& home,
                                                      const std::string& sandbox_id) {
  auto state = std::make_unique<State>(State{spec, home, sandbox_id});
  Staging::sweep(home);
  const auto mounts = TRY(plan_mounts(spec, home));
  state->destination.review = TRY(make_review_folder(spec));
  state->mounts = TRY(pack_mounts(mounts, spec, home));
  for (PackedMount& packed : state->mounts) {
    const Mount& mount = packed.mount;
    state->disks.push_back({std::move(packed.disk), mount.guest, mount.writable, mount.single_file});
    state->destination.protected_paths.merge(packed.manifest.protected_paths);
  }
  return std::unique_ptr<Workspace>(new Workspace(std::move(state)));
}

void Workspace::log_inputs(BoundaryLog& log) const {
  for (const PackedMount& packed : state_->mounts) log_packed(log, packed.mount, packed.manifest);
}

const std::vector<MountDisk>& Workspace::disks() const { return state_->disks; }

std::vector<std::string> Workspace::environment() const {
  const auto can_commit = [](const PackedMount& packed) { return packed.has_git && packed.mount.writable; };
  if (std::none_of(state_->mounts.begin(), state_->mounts.end(), can_commit)) return {};
  return git_identity_variables();
}

std::vector<std::string> Workspace::notes() const {
  std::vector<std::string> notes;
  for (const PackedMount& packed : state_->mounts)
    append(notes, summarize_packed(packed.mount, packed.manifest));
  return notes;
}

WritebackReport Workspace::write_back(const OpenStream& open_stream, Deadline deadline, BoundaryLog& log) {
  const auto is_writable = [](const MountDisk& disk) { return disk.writable; };
  if (state_->spec.discard || std::none_of(disks().begin(), disks().end(), is_writable)) return {};
  const auto staging = Staging::create(state_->home, state_->sandbox_id, state_->spec.max_bytes);
  if (!staging) return {Writeback::lost, {"cannot write back: " + staging.error().message}};

  // Every stream is taken first, so that the host's own work does not use up the deadline.
  std::map<std::size_t, Received> received;
  for (std::size_t disk = 0; disk < disks().size(); ++disk) {
    if (!disks()[disk].writable) continue;
    const auto stream = open_stream(disk);
    received[disk] = stream ? receive_changes(stream->get(), deadline, state_->mounts[disk].mount, **staging)
                            : Received{.status = Failure(stream.error())};
  }
  WritebackReport report;
  state_->destination.rescue = unused_rescue_folder(state_->home, state_->sandbox_id);
  for (const auto& [disk, changes] : received) {
    MountWriter& writer = state_->writers.try_emplace(disk, state_->mounts[disk]).first->second;
    const WritebackReport part = writer.write_back(changes, **staging, state_->destination, log);
    report.outcome = std::max(report.outcome, part.outcome);
    append(report.notes, part.notes);
  }
  return report;
}

Result<WorkspaceNeeds> workspace_needs(const WorkspaceSpec& spec, const Home& home) {
  const auto mounts = TRY(plan_mounts(spec, home));
  const std::string review = TRY(make_review_folder(spec));
  WorkspaceNeeds needs{.environment = git_identity_variables()};
  if (!review.empty()) needs.folders.push_back({review, true});
  for (const Mount& mount : mounts) {
    needs.folders.push_back({mount.root(), mount.writable && !spec.discard && review.empty()});
    if (mount.writable && !mount.single_file) needs.environment.push_back(git_caller_variable(mount.host));
  }
  return needs;
}

std::uint64_t trim_workspace_cache(const Home& home, std::uint64_t max_bytes) {
  return trim_packed_mounts(home, max_bytes) + Staging::sweep(home);
}

}  // namespace mayfly

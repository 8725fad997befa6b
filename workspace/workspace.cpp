#include "workspace/workspace.h"

#include <algorithm>
#include <thread>

#include "lib/base/files.h"
#include "lib/base/process.h"
#include "lib/confine/landlock.h"
#include "lib/store/lease.h"
#include "workspace/acl_keeper.h"
#include "workspace/state.h"

namespace mayfly {

using namespace workspace;

Result<std::string> workspace::make_review_folder(const WorkspaceSpec& spec, const Home& home) {
  if (spec.changes_to.empty()) return "";
  if (spec.discard) return fail("--discard and --changes-to contradict each other");
  TRY(make_directories(spec.changes_to, 0777));
  if (!TRY(list_directory(spec.changes_to)).empty()) {
    return with_hint(fail("cannot put changes in {}: it is not empty", spec.changes_to),
                     "name a new or empty folder, so that it holds this run's changes alone");
  }
  std::string folder = TRY(real_path(spec.changes_to));
  TRY(forget_provenance(home, folder));
  return folder;
}

namespace workspace {

void append(std::vector<std::string>& lines, const std::vector<std::string>& more) {
  lines.insert(lines.end(), more.begin(), more.end());
}

std::vector<std::string> let_sources_settle(const Home& home, const std::vector<Mount>& mounts) {
  std::vector<std::string> sources;
  sources.reserve(mounts.size());
  for (const Mount& mount : mounts) sources.push_back(mount.host);
  wait_for_write_backs(home, sources);
  std::uint64_t freed = 0;
  return finish_abandoned_write_backs(home, freed);
}

bool is_where_it_was(const PackedMount& packed) {
  Status now{};
  const auto opened = status_beneath(packed.root.get(), "");
  return opened && ::stat(packed.mount.root().c_str(), &now) == 0 && now.st_ino == opened->st_ino &&
         now.st_dev == opened->st_dev;
}

}  // namespace workspace

std::vector<std::string> git_identity_variables() {
  std::vector<std::string> variables;
  for (const char* name :
       {"GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"}) {
    if (const auto value = environment_variable(name))
      variables.push_back(fmt::format("{}={}", name, *value));
  }
  return variables;
}

Workspace::State::State(WorkspaceSpec asked, Home folders, std::string id)
    : spec(std::move(asked)),
      home(std::move(folders)),
      sandbox_id(std::move(id)),
      routing{
          .discards = spec.discard, .has_review = !spec.changes_to.empty(), .syncs_on_a_timer = spec.live},
      records(RecordStore::local(home, sandbox_id)),
      lineage{{sandbox_id}} {}

std::vector<Mount> Workspace::State::planned_mounts() const {
  std::vector<Mount> planned;
  planned.reserve(mounts.size());
  for (const auto& packed : mounts) planned.push_back(packed.mount);
  return planned;
}

Result<> Workspace::State::finish_earlier_write_backs(std::vector<std::string>& lines) const {
  using namespace std::chrono_literals;
  // A mayfly-writeback whose owner was killed goes on by itself for a while.
  const Deadline deadline = after(10min);
  for (bool has_waited = true; has_waited && Clock::now() < deadline;) {
    std::uint64_t freed = 0;
    has_waited = find_unfinished(home, sandbox_id) == Unfinished::under_way;
    if (!has_waited) append(lines, finish_abandoned_write_backs(home, freed));
    const Unfinished left = find_unfinished(home, sandbox_id);
    if (!has_waited && left == Unfinished::none) return {};
    has_waited |= left == Unfinished::under_way;
    if (has_waited) std::this_thread::sleep_for(5ms);
  }
  return Failure(Error{.message = "an earlier write-back of this sandbox is not finished",
                       .hint = "`mayfly gc` tries again, and says what is in the way"});
}

Result<std::vector<MountRecord>> Workspace::State::load_records(const GuestHistory& history) {
  lineage = history.lineage;
  std::vector<MountRecord> loaded;
  for (std::size_t disk = 0; disk < mounts.size(); ++disk) {
    MountRecord& record = loaded.emplace_back(TRY(records.load(lineage, disk)));
    record.catch_up(history, disk, review);
    if (!record.guards) continue;
    mounts[disk].manifest.withheld = record.guards->withheld;
    mounts[disk].has_git = record.guards->has_git;
    protected_paths.insert(record.guards->protected_paths.begin(), record.guards->protected_paths.end());
  }
  return loaded;
}

Result<std::string> Workspace::State::store_record(std::size_t disk, const MountRecord& record) const {
  return records.store(lineage.back(), disk, record);
}

Result<const SplitManifest*> Workspace::State::split(std::size_t disk) {
  if (!splits.contains(disk)) splits[disk] = TRY(SplitManifest::of(mounts[disk].manifest));
  return &splits[disk];
}

Result<Job> Workspace::State::job_for(Job::Task task, std::size_t disk, const MountRecord& record,
                                      Destination destination, const ChangeStreams& streams) {
  const SplitManifest& parts = *TRY(split(disk));
  const Manifest& whole = mounts[disk].manifest;
  const Manifest skeleton{
      {parts.skeleton.begin(), parts.skeleton.end()}, whole.withheld, whole.checkouts, whole.protected_paths};
  // A refresh's job must learn nothing of the host that the guest may not have.
  const bool judges_ignored = task != Job::Task::refresh && ignoring.contains(disk);
  return Job{
      .task = task,
      .mount = mounts[disk].mount,
      .exclude = spec.exclude,
      .include = spec.include,
      .ignoring = judges_ignored ? std::optional(ignoring.at(disk).context) : std::nullopt,
      .manifest = encode_manifest(skeleton),
      .file_index = parts.table.get(),
      .progress = record.progress_for(destination),
      .uploads = record.uploads_in(mounts[disk].mount, streams.history),
      .protected_paths = protected_paths,
      .allowance = {.max_bytes = spec.max_bytes},
      .stream_milliseconds = poll_timeout(std::min(streams.deadline, after(std::chrono::hours(24)))),
      .merging = spec.live && destination == Destination::source
                     ? std::optional(Merging{sandbox_id, task == Job::Task::refresh ? Bases() : record.bases})
                     : std::nullopt};
}

Workspace::Workspace(std::unique_ptr<State> state) : state_(std::move(state)) {}

Workspace::~Workspace() = default;

Result<std::unique_ptr<Workspace>> Workspace::prepare(const WorkspaceSpec& spec, const Home& home,
                                                      const std::string& sandbox_id) {
  auto state = std::make_unique<State>(spec, home, sandbox_id);
  const auto mounts = TRY(plan_mounts(spec, home));
  state->notes = let_sources_settle(home, mounts);
  state->review = TRY(make_review_folder(spec, home));
  state->mounts = TRY(pack_mounts(mounts, spec, home));
  for (PackedMount& packed : state->mounts) {
    const Mount& mount = packed.mount;
    state->disks.push_back({std::move(packed.disk), mount.guest, mount.writable, mount.single_file});
    state->protected_paths.merge(packed.manifest.protected_paths);
  }
  return std::unique_ptr<Workspace>(new Workspace(std::move(state)));
}

void Workspace::log_inputs(BoundaryLog& log, bool by_reference) const {
  for (const PackedMount& packed : state_->mounts)
    log_packed(log, packed.mount, packed.manifest, by_reference ? &state_->home : nullptr);
}

const std::vector<MountDisk>& Workspace::disks() const { return state_->disks; }

std::vector<std::string> Workspace::environment() const {
  const auto can_commit = [](const PackedMount& packed) { return packed.has_git && packed.mount.writable; };
  if (std::none_of(state_->mounts.begin(), state_->mounts.end(), can_commit)) return {};
  return git_identity_variables();
}

std::vector<std::string> Workspace::notes() const {
  std::vector<std::string> notes = state_->notes;
  for (const PackedMount& packed : state_->mounts)
    append(notes, summarize_packed(packed.mount, packed.manifest));
  return notes;
}

// mayfly-writeback fails rather than run without one of these layers, so they can be listed before it starts.
std::vector<std::string> Workspace::confinement() const {
  if (state_->spec.discard || !state_->has_writable()) return {};
  std::vector<std::string> layers{"memory_limit", "seccomp"};
  if (confine::landlock_version() >= confine::landlock_with_renames) layers.emplace_back("landlock");
  return layers;
}

Result<WorkspaceNeeds> workspace_needs(const WorkspaceSpec& spec, const Home& home) {
  const auto mounts = TRY(plan_mounts(spec, home));
  const std::string review = TRY(make_review_folder(spec, home));
  WorkspaceNeeds needs{.environment = git_identity_variables(), .notes = let_sources_settle(home, mounts)};
  Lease lease = TRY(Lease::take(home));
  needs.environment.push_back(lease.variable);
  needs.lease = std::move(lease.lock);
  if (!review.empty()) needs.folders.push_back({review, true});
  for (const Mount& mount : mounts) {
    needs.folders.push_back({mount.root(), mount.writable && !spec.discard && review.empty()});
  }
  append(needs.environment, TRY(variables_for_packing(mounts, spec, home)));
  if (!spec.discard && review.empty()) needs.acl_keeper = TRY(AclKeeper::start(mounts, spec, home));
  return needs;
}

std::vector<std::string> clear_up_write_backs(const Home& home, Duration max_age, std::uint64_t& freed) {
  wait_for_write_backs(home, {"/"});
  freed += trim_withheld(home, max_age) + trim_provenance(home);
  RecordStore::sweep_local(home);
  return finish_abandoned_write_backs(home, freed);
}

}  // namespace mayfly

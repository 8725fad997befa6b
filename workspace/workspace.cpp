#include "workspace/workspace.h"

#include <algorithm>
#include <list>

#include "agent/known_files.h"
#include "base/files.h"
#include "base/process.h"
#include "base/random.h"
#include "confine/landlock.h"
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

Workspace::Workspace(std::unique_ptr<State> state) : state_(std::move(state)) {}

Workspace::~Workspace() = default;

Result<std::unique_ptr<Workspace>> Workspace::prepare(const WorkspaceSpec& spec, const Home& home,
                                                      const std::string& sandbox_id) {
  auto state = std::make_unique<State>(State{spec, home, sandbox_id});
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

std::unique_ptr<Workspace> Workspace::of_sent(std::vector<MountDisk> disks, const WorkspaceSpec& spec,
                                              const Home& home, const std::string& sandbox_id) {
  auto state = std::make_unique<State>(State{spec, home, sandbox_id});
  state->disks = std::move(disks);
  return std::unique_ptr<Workspace>(new Workspace(std::move(state)));
}

bool Workspace::is_sent() const { return state_->mounts.size() != state_->disks.size(); }

void Workspace::log_inputs(BoundaryLog& log, bool by_reference) const {
  for (const MountDisk& disk : state_->disks) {
    if (is_sent())
      log.record_lines(
          "disk_in", fmt::format(R"({{"path":{},"sha256":"{}"}})", quote_json(disk.guest_path), disk.sha256));
  }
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

WritebackReport Workspace::write_back(const OpenStream& open_stream, Deadline deadline, BoundaryLog& log,
                                      const CheckDisks& check_disks) {
  State& state = *state_;
  if (!state.writes_back()) return {};
  WritebackReport report;
  const KeptFolders kept(state.home, state.sandbox_id);
  Allowance allowance{.max_bytes = state.spec.max_bytes};
  std::list<std::pair<std::size_t, Writer>> writers;
  const auto receive = [&](std::size_t disk) -> Result<> {
    const PackedMount& packed = state.mounts[disk];
    History& history = state.histories[disk];
    const Fd stream = TRY(open_stream(disk));
    auto ticket =
        TRY(Ticket::create(state.home, {state.sandbox_id, real_path(log.path()).value_or(""),
                                        packed.mount.host, packed.mount.guest, packed.mount.single_file,
                                        state.review, std::string(journal_prefix) + random_hex(6)}));
    Writer& writer =
        writers
            .emplace_back(disk, Writer(std::move(ticket), kept,
                                       {log, history.recorder, history.progress, &packed.manifest}))
            .second;
    const auto left = writer.receive(state.job_for(disk, allowance, deadline), stream.get(),
                                     packed.root.get(), state.disks[disk].file.get());
    allowance = left.value_or(allowance);
    return {};
  };
  // Every stream is taken first, so that the host's own work does not use up the deadline.
  for (std::size_t disk = 0; disk < state.disks.size(); ++disk) {
    const auto received = state.disks[disk].writable ? receive(disk) : Result<>();
    if (received) continue;
    report.outcome = Writeback::lost;
    report.notes.push_back(
        fmt::format("cannot write back to {}: {}", state.mounts[disk].mount.host, received.error().message));
  }
  // Only now is it known that no disk failed while the guest read its files for the streams.
  const Result<> disks_held = check_disks ? check_disks() : Result<>();
  std::uint64_t freed = 0;
  append(report.notes, finish_abandoned_write_backs(state.home, freed));
  for (; !writers.empty(); writers.pop_front()) {
    auto& [disk, writer] = writers.front();
    Answer answer;
    if (state.review.empty() && !is_where_it_was(state.mounts[disk]))
      answer = {"it was renamed or removed while the task ran"};
    if (!disks_held) answer = {disks_held.error().message, true};
    const WritebackReport part = writer.finish(answer);
    if (part.outcome == Writeback::complete) state.histories[disk].uploads.clear();
    report.outcome = std::max(report.outcome, part.outcome);
    append(report.notes, part.notes);
  }
  return report;
}

std::string Workspace::known_files(std::size_t disk, std::size_t lists_in_request) const {
  // The checks of a repository read these from the stream, since the source need not have them.
  const auto is_read_again = [&](std::string_view path) {
    return name_of(path) == "shallow" || name_of(path).starts_with("sharedindex.") ||
           (!state_->review.empty() && path.find("objects/") != std::string_view::npos);
  };
  std::multimap<std::uint64_t, agent::KnownFile> by_size;
  for (const auto& [path, node] : state_->histories[disk].progress.nodes) {
    if (!node || node->kind != Kind::file || is_read_again(path)) continue;
    by_size.emplace(node->size,
                    agent::KnownFile::of(state_->mounts[disk].mount.single_file ? single_file_name : path,
                                         node->mode, node->mtime, node->size, node->sha256));
    if (by_size.size() > agent::max_known_files / lists_in_request) by_size.erase(by_size.begin());
  }
  std::vector<agent::KnownFile> files;
  files.reserve(by_size.size());
  for (const auto& [size, file] : by_size) files.push_back(file);
  return agent::encode_known_files(std::move(files));
}

void Workspace::note_upload(const std::string& guest_path, const std::string& sha256) {
  const std::string path = resolve_text("/", guest_path);
  for (std::size_t disk = 0; disk < state_->mounts.size(); ++disk) {
    const Mount& mount = state_->mounts[disk].mount;
    if (const auto inside = path_under(path, mount.guest); inside && mount.writable)
      state_->histories[disk].uploads.emplace(mount.single_file ? name_of(mount.host) : *inside, sha256);
  }
}

// mayfly-writeback fails rather than run without one of these layers, so they can be listed before it starts.
std::vector<std::string> Workspace::confinement() const {
  if (!state_->writes_back()) return {};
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
  append(needs.environment, TRY(variables_for_packing(mounts, spec)));
  return needs;
}

std::uint64_t trim_workspace_cache(const Home& home, std::uint64_t max_bytes) {
  return trim_packed_mounts(home, max_bytes);
}

std::vector<std::string> clear_up_write_backs(const Home& home, Duration max_age, std::uint64_t& freed) {
  wait_for_write_backs(home, {"/"});
  freed += trim_withheld(home, max_age) + trim_provenance(home);
  return finish_abandoned_write_backs(home, freed);
}

}  // namespace mayfly

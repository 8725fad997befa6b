#include "workspace/live/rounds.h"

#include "lib/base/rest.h"
#include "lib/base/sha256.h"
#include "workspace/content.h"
#include "workspace/review/archive.h"
#include "workspace/state.h"

namespace mayfly {

using namespace std::chrono_literals;
using namespace workspace;

namespace {

constexpr Duration round_interval = 400ms;
constexpr Duration retry_interval = 2s;
constexpr Duration settling_time = 1500ms;
constexpr std::size_t max_said = 256;

// These decide what becomes of other files, so a change to one calls for a look at the whole mount.
bool governs_others(const SplitManifest& split, std::string_view path) {
  return split.is_in_git(path) || name_of(path) == ".gitignore";
}

std::optional<Node> find_agreed(const SplitManifest& split, const Progress& progress,
                                const std::string& path) {
  const auto changed = progress.nodes.find(path);
  return changed == progress.nodes.end() ? split.find(path) : changed->second;
}

// A quick hash will do: a guest that forced a collision would only miss a refresh.
std::string digest_of(const Manifest& manifest) {
  std::uint64_t digest = stable_hash(wire::encode(manifest.withheld));
  wire::Encoder<> encoder;
  for (const auto& [path, node] : manifest.nodes) {
    encoder.bytes.clear();
    encoder(digest, path, node);
    digest = stable_hash(encoder.bytes);
  }
  return std::to_string(digest);
}

std::string digest_with(const std::string& manifests, const Progress& progress) {
  return sha256(manifests + wire::encode(progress.nodes));
}

}  // namespace

class Workspace::Round {
 public:
  Round(Workspace& workspace, Transport& transport, BoundaryLog& log, Occasion occasion, RoundMemory& memory)
      : workspace_(workspace),
        state_(*workspace.state_),
        live_(state_.live),
        transport_(transport),
        log_(log),
        occasion_(occasion),
        memory_(memory) {}

  Result<RoundReport> run() {
    const agent::Activity activity = TRY(transport_.count_activity());
    is_git_at_work_ = std::exchange(live_.activity, activity).in_git != activity.in_git;
    TRY(collect_suspects());
    if (occasion_ == Occasion::timer && Clock::now() < live_.retry_at) return std::move(report_);

    const bool has_guest_changed = memory_.delivered != activity;
    if (has_guest_changed) write_back(activity);
    if (occasion_ == Occasion::after_command) return std::move(report_);
    auto refreshed = refresh();
    // Only a write-back merges, and the host's change may have made that possible, or have ended a conflict.
    if (refreshed && !has_guest_changed && has_looked_ &&
        (memory_.has_conflicts || has_paths_in_conflict())) {
      write_back(activity);
      refreshed = refresh();
    }
    if (!refreshed && occasion_ == Occasion::before_command) {
      return with_hint(in_context("the sandbox cannot be brought up to date", refreshed.error()),
                       fmt::format("mend that, or end it with `mayfly rm {}`, which keeps its changes",
                                   state_.sandbox_id));
    }
    if (!refreshed) {
      live_.retry_at = after(retry_interval);
      say(refreshed.error().message);
    }
    return std::move(report_);
  }

 private:
  bool defers_git() const { return occasion_ == Occasion::timer && is_git_at_work_; }

  bool has_paths_in_conflict() const {
    return std::ranges::any_of(live_.mounts, [](const auto& one) { return !one.second.in_conflict.empty(); });
  }

  void say(const std::string& line) {
    if (memory_.said.size() == max_said) memory_.said.clear();
    if (memory_.said.insert(line).second) report_.notes.push_back(line);
  }

  // On the timer that is the usual thing, but a command is promised all that was finished.
  void tell_of_waiting() {
    if (occasion_ == Occasion::timer) return;
    say("some changes cross later, since a program has their file open for writing, or git has a lock "
        "such as .git/index.lock on one side");
  }

  Result<> collect_suspects() {
    for (std::size_t disk = 0; disk < state_.mounts.size(); ++disk) {
      LiveMount& mount = live_.mounts.try_emplace(disk, state_.mounts[disk]).first->second;
      const SplitManifest& split = *TRY(state_.split(disk));
      const SourceWatch::Suspects found = mount.watch.take();
      if (!mount.watch.warning().empty()) say(mount.watch.warning());
      for (const auto& [path, is_replaced] : found.paths) is_git_at_work_ |= split.is_in_git(path);
      mount.suspects.add(found);
    }
    return {};
  }

  void write_back(const agent::Activity& activity) {
    const auto asked = workspace_.write_back(transport_, log_, {.defers_git = defers_git()});
    const WritebackReport report =
        asked ? *asked : WritebackReport::of_failure("cannot write the changes back", asked.error());
    report_.is_lost = report.outcome == Writeback::lost;
    const bool is_unfinished = report_.is_lost || report.has_deferred;
    memory_.delivered = is_unfinished ? std::nullopt : std::optional(activity);
    if (is_unfinished && !defers_git()) live_.retry_at = after(retry_interval);

    // Once the conflicts are resolved, the next one is news even at the same path.
    const bool has_conflicts = report.outcome == Writeback::conflict;
    if (memory_.has_conflicts && !has_conflicts && !is_unfinished) memory_.said.clear();
    memory_.has_conflicts = has_conflicts || (memory_.has_conflicts && is_unfinished);
    // A command that fails for this must be told why.
    for (const auto& note : report.notes) {
      if (report_.is_lost && occasion_ == Occasion::after_command) memory_.said.erase(note);
      say(note);
    }
    if (report.has_deferred) tell_of_waiting();
    // The task may have given up its side of a conflict.
    for (auto& [disk, mount] : live_.mounts) {
      for (const auto& path : mount.in_conflict) mount.suspects.paths.try_emplace(path);
    }
  }

  // A task that has just saved a file may have read it again, to change it further. Its next save would then
  // undo what a refresh had brought meanwhile.
  bool is_in_the_tasks_hands(const Progress& progress, const std::string& path) const {
    const auto agreed = progress.nodes.find(path);
    if (occasion_ != Occasion::timer || agreed == progress.nodes.end() || !agreed->second) return false;
    const auto brought = progress.brought.find(path);
    const Duration age = age_of(unix_ns_of(agreed->second->mtime));
    return std::chrono::abs(age) < settling_time && agreed->second->kind == Kind::file &&
           (brought == progress.brought.end() || !brought->second || !brought->second->same(*agreed->second));
  }

  // Most events come from a write-back, or from a save that changed nothing.
  void clear_innocent(std::size_t disk, const SplitManifest& split, const Progress& progress) {
    const int root = state_.mounts[disk].root.get();
    std::erase_if(live_.mounts.at(disk).suspects.paths, [&](const auto& suspect) {
      const auto& [path, is_replaced] = suspect;
      const std::optional<Node> agreed = find_agreed(split, progress, path);
      const auto status = status_beneath(root, path);
      if (!status) return !agreed && !state_.mounts[disk].manifest.withheld.contains(path);
      if (!agreed || !source_has(root, path, *status, *agreed)) return false;
      // A folder that has taken another's place may lack files that no event has named.
      return !agreed->is_directory() || split.is_in_git(path) ||
             (!is_replaced && safe_mode(Kind::directory, status->st_mode) == agreed->mode);
    });
  }

  Result<> refresh() {
    // A watch follows a source that is moved away, and says nothing of that.
    if (std::ranges::all_of(live_.mounts, [](const auto& one) { return one.second.suspects.empty(); }) &&
        std::ranges::all_of(state_.mounts, is_where_it_was))
      return {};
    std::vector<std::string> notes;
    TRY(state_.settle_for_refresh(notes));
    const std::vector<MountRecord> records = TRY(state_.load_records({state_.lineage}));
    std::map<std::size_t, HostVersion> parts;
    std::vector<Spool> disks;
    bool needs_whole = false;
    for (auto& [disk, mount] : live_.mounts) {
      const SplitManifest& split = *TRY(state_.split(disk));
      has_looked_ |= !mount.suspects.empty();
      if (!mount.suspects.is_everything) clear_innocent(disk, split, records[disk].in_source);
      if (mount.suspects.empty()) continue;
      std::set<std::string> paths;
      needs_whole |= mount.suspects.is_everything || state_.mounts[disk].mount.single_file;
      for (const auto& [path, is_replaced] : mount.suspects.paths) {
        if (split.is_in_git(path) ? defers_git() : is_in_the_tasks_hands(records[disk].in_source, path))
          continue;
        needs_whole |= governs_others(split, path);
        paths.insert(path);
      }
      if (needs_whole || paths.empty()) continue;
      // Git need not be asked about files that have crossed before, since its rules have not changed.
      WorkspaceSpec spec = state_.spec;
      spec.skip_ignored &= std::ranges::any_of(paths, [&](const std::string& path) {
        const auto agreed = find_agreed(split, records[disk].in_source, path);
        const auto now = status_beneath(state_.mounts[disk].root.get(), path);
        return !agreed || agreed->kind != Kind::file || (now && !S_ISREG(now->st_mode)) ||
               state_.mounts[disk].manifest.withheld.contains(path);
      });
      auto part = TRY(pack_part(state_.mounts[disk], spec, state_.home, paths,
                                disks.emplace_back(TRY(make_spool(state_.home))).file.get()));
      needs_whole = !part;
      if (part) parts.emplace(disk, HostVersion{*std::move(part), std::move(paths)});
    }
    TRY(needs_whole ? refresh_whole(records) : bring_in(std::move(parts)).map([](bool) {}));
    for (const auto& note : notes) say(note);
    return {};
  }

  // A source that cannot be watched comes here in each round, so one that is as it was costs only its scan.
  Result<> refresh_whole(const std::vector<MountRecord>& before) {
    std::vector<PackedMount> fresh = TRY(pack_mounts(state_.planned_mounts(), state_.spec, state_.home));
    std::map<std::size_t, HostVersion> changed;
    std::map<std::size_t, std::string> hosts;
    memory_.agreed.resize(fresh.size());
    for (std::size_t disk = 0; disk < fresh.size(); ++disk) {
      const std::string& host = hosts[disk] = digest_of(fresh[disk].manifest);
      std::string& agreed = memory_.agreed[disk];
      if (agreed.empty() && !before[disk].guards)
        agreed = digest_with(digest_of(state_.mounts[disk].manifest), {});
      if (agreed == digest_with(host, before[disk].in_source)) {
        live_.mounts.at(disk).suspects = {};
      } else {
        changed.emplace(disk, HostVersion{std::move(fresh[disk])});
      }
    }
    if (changed.empty() || !TRY(bring_in(std::move(changed)))) return {};
    const std::vector<MountRecord> records = TRY(state_.load_records({state_.lineage}));
    for (const auto& [disk, host] : hosts) memory_.agreed[disk] = digest_with(host, records[disk].in_source);
    return {};
  }

  // Returns whether the guest now has all of it.
  Result<bool> bring_in(std::map<std::size_t, HostVersion> versions) {
    if (versions.empty()) return true;
    std::map<std::size_t, std::optional<std::set<std::string>>> scopes;
    for (const auto& [disk, version] : versions) scopes[disk] = version.only;
    // A write-back to the source merges what it can, and tells of the rest.
    const RefreshRequest request{.tells_of_conflicts = state_.spec.discard || !state_.review.empty()};
    const bool had_conflicts = has_paths_in_conflict();
    const RefreshReport report = TRY(state_.bring_in(std::move(versions), request, transport_, log_));
    if (had_conflicts && !has_paths_in_conflict() && !report.has_deferred) memory_.said.clear();
    if (report.has_deferred) tell_of_waiting();
    for (const auto& note : report.notes) say(note);
    for (const auto& [disk, only] : scopes) {
      LiveMount& mount = live_.mounts.at(disk);
      mount.watch.follow_manifest();
      if (report.has_deferred) continue;
      if (!only) mount.suspects = {};
      for (const auto& path : only.value_or(std::set<std::string>())) mount.suspects.paths.erase(path);
    }
    if (report.has_deferred) live_.retry_at = after(retry_interval);
    return !report.has_deferred && !has_paths_in_conflict();
  }

  Workspace& workspace_;
  State& state_;
  LiveState& live_;
  Transport& transport_;
  BoundaryLog& log_;
  const Occasion occasion_;
  RoundMemory& memory_;
  bool is_git_at_work_ = false;  // on either side, since the last round
  bool has_looked_ = false;      // at a change of the host's
  RoundReport report_;
};

Result<RoundReport> Workspace::catch_up(Transport& transport, BoundaryLog& log, Occasion occasion,
                                        RoundMemory& memory) {
  return Round(*this, transport, log, occasion, memory).run();
}

void run_rounds(const std::stop_token& stop, const std::function<void()>& round) {
  for (Duration pause{}; rest(stop, pause);) {
    const auto began = Clock::now();
    round();
    pause = std::clamp<Duration>(since(began), round_interval, 10s);
  }
}

}  // namespace mayfly

#include "writeback/ignored.h"

#include "agent/mounts/change_stream.h"
#include "workspace/file_log.h"
#include "workspace/git/ignore_rules.h"
#include "writeback/receiver.h"

namespace mayfly::writeback {
namespace {

// The .gitignore files that the task has changed, and that have not come back.
IgnoreRules::Edits find_tasks_rules(const Baseline& baseline, const Staging& staging,
                                    const Received& received) {
  IgnoreRules::Edits edits;
  for (const auto& [path, arrival] : received.present) {
    if (name_of(path) != agent::ignore_file_name || arrival.content.empty()) continue;
    const Node* agreed = baseline.find(path);
    if (agreed != nullptr && agreed->sha256 == arrival.node.sha256) continue;
    if (auto text = read_beneath(staging.folder(), arrival.content, max_ignore_file_bytes))
      edits.emplace(folder_of(path), *std::move(text));
  }
  return edits;
}

// Finds the top-most ignored paths among those that it is shown. A folder must come before what is in it.
//
// The task's own rules count too, but only for paths that are new. So a folder that comes with its own rule,
// as a Python environment does, never travels, and no rule of the task's hides an edit to a file of the
// host's.
class IgnoredFinder {
 public:
  IgnoredFinder(const Job& job, const PackedMount& packed, const Baseline& baseline, const Staging& staging,
                const Received& received)
      : packed_(packed),
        baseline_(baseline),
        hosts_(packed.mount, packed.root.get(), *job.ignoring, staging.path()) {
    if (auto edits = find_tasks_rules(baseline, staging, received); !edits.empty())
      tasks_.emplace(packed.mount, packed.root.get(), *job.ignoring, staging.path(), std::move(edits));
  }

  // Returns whether the entry, or a folder above it, is ignored.
  Result<bool> judge(std::string_view path, bool is_folder) {
    for (auto above = folder_of(path); !above.empty(); above = folder_of(above)) {
      if (found.contains(with_folder_mark(above, true))) return true;
    }
    // Nothing may take the place of an ignored folder, not even a symlink that its rule does not match.
    const auto on_host = status_beneath(packed_.root.get(), path);
    const bool as_folder = is_folder || (on_host && S_ISDIR(on_host->st_mode));
    bool is_ignored = TRY(hosts_.keeps_out(packed_.filter, path, as_folder));
    if (!is_ignored && tasks_ && baseline_.find(path) == nullptr)
      is_ignored = TRY(tasks_->keeps_out(packed_.filter, path, is_folder));
    if (is_ignored) found.emplace(with_folder_mark(path, is_folder), Reason::ignored);
    return is_ignored;
  }

  LeftBehind found;

 private:
  const PackedMount& packed_;
  const Baseline& baseline_;
  IgnoreRules hosts_;
  std::optional<IgnoreRules> tasks_;
};

template <typename Map>
bool has_any_beneath(const Map& paths, const std::string& folder) {
  const auto next = paths.lower_bound(folder + "/");
  return next != paths.end() && next->first.starts_with(folder + "/");
}

Result<> drop_ignored_changes(IgnoredFinder& finder, Plan& plan) {
  Changes& changes = plan.changes;
  for (auto it = changes.begin(); it != changes.end();) {
    const auto& [path, change] = *it;
    const bool is_folder = (change.after ? change.after : change.before)->is_directory();
    if (!TRY(finder.judge(path, is_folder))) {
      ++it;
      continue;
    }
    const std::string marked = with_folder_mark(path, is_folder);
    if (change.after && finder.found.contains(marked)) plan.left_behind.emplace(marked, Reason::ignored);
    it = changes.erase(it);
  }
  // A new folder stays behind too if all that is in it does. So one that the host has removed does not
  // return.
  for (auto it = changes.end(); it != changes.begin();) {
    const auto& [path, change] = *--it;
    if (brings_folder(change) && !change.before && has_any_beneath(plan.left_behind, path) &&
        !has_any_beneath(changes, path))
      it = changes.erase(it);
  }
  return {};
}

// Where the entry that was at this path is now, if it or a folder above it was moved.
std::vector<std::string> find_new_paths(const Received& received, std::string_view path) {
  std::vector<std::string> paths;
  for (auto above = path; paths.empty() && !above.empty(); above = folder_of(above)) {
    for (auto [move, end] = received.moved_out.equal_range(above); move != end; ++move)
      paths.push_back(move->second.empty() ? "" : join_path(move->second, *path_under(path, above)));
  }
  return paths;
}

}  // namespace

Result<MovedOut> leave_behind(const Job& job, const PackedMount& packed, const Baseline& baseline,
                              const Staging& staging, const Received& received, Plan& plan) {
  const agent::LeftOut excluded = packed.filter.for_guest();
  for (const auto& [path, is_folder] : received.left_out) {
    const bool is_excluded = excluded.covers(path, is_folder);
    if (is_excluded || job.ignoring) {
      plan.left_behind.emplace(with_folder_mark(path, is_folder),
                               is_excluded ? Reason::excluded : Reason::ignored);
    } else {
      plan.refused.emplace(path, "the guest did not send it");
    }
  }
  std::optional<IgnoredFinder> finder;
  if (job.ignoring) TRY(drop_ignored_changes(finder.emplace(job, packed, baseline, staging, received), plan));

  MovedOut moved;
  for (const auto& [path, change] : plan.changes) {
    if (!change.before || (change.after && !change.changes_kind())) continue;
    const bool is_folder = change.before->is_directory();
    for (const std::string& now : find_new_paths(received, path)) {
      if (now.empty() || excluded.covers(now, is_folder)) {
        moved.emplace(path, Reason::excluded);
      } else if (finder && TRY(finder->judge(now, is_folder))) {
        moved.emplace(path, Reason::ignored);
      }
    }
  }
  return moved;
}

void hold_moved_out(const Mount& mount, const MovedOut& moved, Plan& plan) {
  std::vector<std::string> named;
  for (const auto& [path, reason] : moved) {
    // The folders above it stay too, or a refresh would take them for new ones of the host's.
    for (std::string_view above = path; !above.empty(); above = folder_of(above)) {
      const auto found = plan.changes.find(above);
      if (found == plan.changes.end() || !found->second.goes_ahead()) break;
      Change& change = found->second;
      if (change.after && !change.changes_kind()) break;
      change.held = change.after ? Reason::conflict : reason;
      if (reason == Reason::ignored && above == path && !moved.contains(std::string(folder_of(path))))
        named.push_back(mount.guest_path(path));
    }
  }
  if (!named.empty()) {
    plan.findings.notes.push_back(
        "moved to ignored paths, which end with the sandbox, so the host keeps its own: " + name_some(named));
  }
}

// The stream may be cut short. What has arrived is still worth judging.
Result<JobReport> find_ignored(const JobInputs& inputs) {
  const auto& [job, packed, staging, stream, output] = inputs;
  const Received received =
      receive_changes(stream, after(Duration(job.stream_milliseconds)), packed, staging);
  std::set<std::string> paths;
  for (const auto& [path, why] : packed.manifest.withheld) paths.insert(path);
  for (const auto& [path, is_folder] : received.left_out) paths.insert(with_folder_mark(path, is_folder));
  for (const auto& [path, arrival] : received.present)
    paths.insert(with_folder_mark(path, arrival.node.is_directory()));

  const Baseline baseline(packed.manifest, job.progress);
  IgnoredFinder finder(job, packed, baseline, staging, received);
  for (const auto& marked : paths) {
    const auto [path, is_folder] = split_folder_mark(marked);
    TRY(finder.judge(path, is_folder));
  }
  return JobReport{.left_behind = std::move(finder.found)};
}

}  // namespace mayfly::writeback

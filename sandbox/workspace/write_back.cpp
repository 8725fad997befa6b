#include "sandbox/workspace/write_back.h"

#include <algorithm>

#include "sandbox/workspace/conflicts.h"
#include "sandbox/workspace/guards.h"
#include "sandbox/workspace/set_aside.h"
#include "sandbox/workspace/transaction.h"

namespace mayfly::workspace {
namespace {

// A git folder is named once, however much of it is held.
std::vector<std::string> paths_held(const Mount& mount, const Changes& changes, Reason held) {
  std::set<std::string> paths;
  for (const auto& [path, change] : changes) {
    if (change.held == held && !change.incidental)
      paths.insert(mount.guest_path(change.git_dir.value_or(path)));
  }
  return {paths.begin(), paths.end()};
}

}  // namespace

Result<> MountWriter::deliver(const Staging& staging, const Destination& destination, Changes& changes) {
  if (!destination.review.empty()) {
    return set_aside(destination.review, packed_.mount, staging, changes, Reason::none);
  }
  hold_conflicts(packed_.root.get(), baseline_, changes);
  return apply_changes(packed_.mount.root(), packed_.root.get(), staging, changes);
}

WritebackReport MountWriter::write_back(const Received& received, Staging& staging,
                                        const Destination& destination, BoundaryLog& log) {
  const Mount& mount = packed_.mount;
  Changes changes = baseline_.compare(received);
  GuardFindings findings;
  auto done =
      guard_changes({packed_, baseline_, received, destination.protected_paths}, staging, changes, findings);
  if (done) done = received.status;
  if (done) done = deliver(staging, destination, changes);

  WritebackReport report;
  const Reason unapplied = done ? Reason::conflict : Reason::lost;
  if (done) {
    baseline_.advance(changes);
  } else {
    for (auto& [path, change] : changes) {
      if (change.goes_ahead() || change.held == Reason::conflict) change.held = Reason::lost;
    }
    report = {Writeback::lost,
              {fmt::format("cannot write back to {}: {}", mount.host, done.error().message)}};
  }

  OutputRecorder::Places places{.review = destination.review};
  if (const auto paths = paths_held(mount, changes, unapplied); !paths.empty()) {
    if (done)
      report = {Writeback::conflict, {"also changed on the host, whose version stays: " + name_some(paths)}};
    if (const auto kept = set_aside(destination.rescue, mount, staging, changes, unapplied)) {
      places.kept = destination.rescue;
      report.notes.push_back(fmt::format("the task's version{} is kept in {}",
                                         received.status ? "" : ", as far as it arrived,",
                                         destination.rescue));
    } else {
      report.outcome = Writeback::lost;
      report.notes.push_back(
          fmt::format("cannot keep the task's version in {}: {}", destination.rescue, kept.error().message));
    }
  }
  const auto withheld = recorder_.record(log, mount, changes, places);
  report.notes.insert(report.notes.begin(), withheld.begin(), withheld.end());
  report.notes.insert(report.notes.end(), findings.notes.begin(), findings.notes.end());
  log_committed(log, findings.committed);
  return report;
}

}  // namespace mayfly::workspace

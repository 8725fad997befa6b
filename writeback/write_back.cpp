#include "writeback/write_back.h"

#include <algorithm>

#include "lib/base/error_kind.h"
#include "lib/base/failpoint.h"
#include "workspace/file_log.h"
#include "writeback/bases.h"
#include "writeback/conflicts.h"
#include "writeback/journal.h"
#include "writeback/judge.h"
#include "writeback/receiver.h"
#include "writeback/set_aside.h"
#include "writeback/uncover_guard.h"

namespace mayfly::writeback {
namespace {

bool any_change(const Changes& changes, const std::function<bool(const Change&)>& holds) {
  return std::any_of(changes.begin(), changes.end(), [&](const auto& entry) { return holds(entry.second); });
}

class WriteBack {
 public:
  WriteBack(Job job, JobFiles files, Fd review, Staging::Place place, const Owner& owner)
      : job_(std::move(job)),
        owner_(owner),
        stream_(std::move(files.stream)),
        review_(std::move(review)),
        packed_{job_.mount,
                Filter(job_.mount, job_.exclude, job_.include),
                std::move(files.source),
                std::move(files.disk),
                {},
                false,
                std::move(files.other_files)},
        journal_(review_ ? review_.get() : packed_.root.get(),
                 review_ ? job_.folders.review : job_.mount.root(), job_.journal),
        staging_(resumes() ? journal_.find_staging().value_or(std::move(place)) : std::move(place),
                 job_.allowance, [this] { return journal_.make_staging(); }) {}

  Result<> run() {
    if (job_.task != Job::Task::sweep) TRY(write_back());
    (void)failpoint("sweep");
    if (!report_.is_unfinished) journal_.remove();
    return {};
  }

 private:
  bool resumes() const { return job_.task == Job::Task::resume; }

  Result<> write_back() {
    TRY(resumes() ? take_up_plan() : make_plan());
    remove_provisional();
    TRY(deliver());
    if (!report_.is_unfinished) {
      name_what_stays();
      if (job_.keeps) keep_aside();
    }
    report_.is_doubted = plan_.is_doubted;
    report_.has_deferred = plan_.findings.has_deferred;
    report_.obstacle = find_obstacle();
    (void)failpoint("report");
    report_.changes = std::move(plan_.changes);
    if (has_plan_ && plan_.is_whole) report_.left_behind = std::move(plan_.left_behind);
    report_.refused = std::move(plan_.refused);
    report_.committed = std::move(plan_.findings.committed);
    TRY(owner_.has_ended(report_));
    return {};
  }

  Result<> make_plan() {
    packed_.manifest = TRY(decode_manifest(std::exchange(job_.manifest, {})));
    Received received = receive_changes(stream_.get(), after(Duration(job_.stream_milliseconds)), packed_,
                                        staging_, job_.progress.nodes);
    stream_.reset();
    load_touched_files(packed_, received, job_.progress);
    const Baseline baseline(packed_.manifest, job_.progress);
    Receipt receipt{staging_.allowance()};
    if (job_.has_siblings) receipt.withheld = foresee_withheld(job_, packed_, baseline, staging_, received);
    const Answer doubt = owner_.has_received(receipt).value_or(
        Answer{"Mayfly was killed before it had checked the guest's disks", true});
    stage_moved_files(packed_, baseline, staging_, received);
    staging_.settle();

    const bool is_whole = received.status.has_value();
    if (!is_whole && is_disk_fault(received.status.error())) obstacle_ = obstacle_of(received.status.error());
    // Nothing will be applied, so no repository is checked against a source that may have moved.
    if (!doubt.objection.empty()) received.status = fail("{}", doubt.objection);
    plan_ = judge_changes(job_, packed_, baseline, staging_, received, doubt.withheld);
    plan_.is_whole = is_whole;
    plan_.is_doubted = doubt.doubts_content;
    if (received.status && !plan_.failure.empty()) received.status = fail("{}", plan_.failure);
    if (!received.status) {
      give_up(received.status.error());
    } else if (review_) {
      note_what_the_source_never_had();
      if (job_.folders.review != job_.folders.kept) hold_against_review(job_, review_.get(), plan_.changes);
      hold_what_uncovers(job_, packed_, staging_, plan_);
    } else {
      hold_against_source(job_, packed_, baseline, staging_, plan_);
      hold_what_uncovers(job_, packed_, staging_, plan_);
      if (!job_.from_folder) keep_bases(received);
      plan_.folder_modes = plan_folder_modes(packed_.root.get(), plan_.changes);
    }
    if (plan_.changes.empty()) return {};
    const auto saved = save_plan(staging_, plan_);
    has_plan_ = saved.has_value();
    if (!saved) give_up(in_context(staging_.path(), saved.error()).value());
    return {};
  }

  // Any later write-back may be one that merges.
  void keep_bases(const Received& received) {
    note_bases(plan_.changes,
               [&](const std::string& path, const Change& change) -> std::optional<std::string> {
                 const std::string& hash = change.agreed()->sha256;
                 const auto sent = received.present.find(path);
                 if (sent == received.present.end() || (change.before && change.before->sha256 == hash))
                   return std::nullopt;
                 const std::string& content =
                     sent->second.node.sha256 == hash ? sent->second.content : change.content;
                 return read_beneath(staging_.folder(), content, max_bases_bytes).value_or("");
               });
  }

  // A whole stream has every change that is still unapplied, so what was kept of earlier streams is out of
  // date.
  void remove_provisional() {
    if (!has_plan_ || !plan_.is_whole || plan_.is_doubted || !plan_.refused.empty() ||
        plan_.findings.has_deferred)
      return;
    report_.replaced_provisional = take_back(job_.folders.kept, job_.mount, job_.provisional).has_value();
  }

  Obstacle find_obstacle() const {
    if (report_.is_unfinished) return Obstacle::no_room;
    if (resumes() && report_.outcome == Writeback::lost) return Obstacle::interruption;
    // After a disk has failed under it, the guest has no better copy to give.
    const bool guest_has_more = !plan_.is_doubted && (!plan_.is_whole || !plan_.refused.empty());
    return std::max(obstacle_, guest_has_more ? Obstacle::lasting : Obstacle::none);
  }

  void note_what_the_source_never_had() {
    for (const auto& [path, change] : plan_.changes) {
      if (!change.after) plan_.never_in_source.insert(path);
    }
    for (const auto& [path, node] : packed_.manifest.nodes) plan_.never_in_source.erase(path);
    for (const auto& [path, node] : job_.progress.brought) {
      if (node) plan_.never_in_source.erase(path);
    }
  }

  Result<> take_up_plan() {
    auto plan = load_plan(staging_);
    if (!plan && plan.error().errnum != ENOENT) return Failure(plan.error());
    if (!plan) {
      has_plan_ = false;
      lose(fmt::format("the changes to {} had not all arrived, so none was made", job_.mount.host));
      return {};
    }
    plan_ = *std::move(plan);
    hold_conflicts_again(review_ ? -1 : packed_.root.get(), staging_.folder(), plan_.changes);
    if (!review_ && !packed_.root) give_up({"it is not there any more"});
    return {};
  }

  void give_up(const Error& error) {
    if (plan_.failure.empty()) {
      plan_.failure = error.message;
      report_.failure = Refusal::of(error);
    }
    plan_.findings.committed.clear();
    for (auto& [path, change] : plan_.changes) {
      if (change.goes_ahead() || change.held == Reason::conflict) change.held = Reason::lost;
    }
  }

  void lose(std::string note) {
    report_.outcome = Writeback::lost;
    report_.notes.push_back(std::move(note));
  }

  // Has the owner log the planned changes, and then makes them. Fails only if the owner has gone; any other
  // failure goes into the report.
  Result<> deliver() {
    const bool has_work = any_change(plan_.changes, std::mem_fn(&Change::goes_ahead));
    Result<Fd> moves = has_work && !review_ ? journal_.make_moves() : Fd();
    std::optional<Transaction> transaction;
    Result<> done = moves.map([](const Fd&) {});
    if (done && *moves) {
      transaction.emplace(packed_.root.get(), moves->get(), plan_.changes, plan_.folder_modes);
      done = transaction->fill(staging_);
    }
    if (done) done = failpoint("record");
    const Answer logged = TRY(done ? owner_.will_apply(plan_.changes) : owner_.will_apply({}));
    if (done && has_work && !logged.objection.empty()) done = fail("{}", logged.objection);
    if (done && has_work) done = transaction ? transaction->commit() : put_in_review();

    // After an interruption, the source may be half changed even if this attempt has undone its own steps.
    report_.is_unfinished = (!done && has_work && resumes()) || (transaction && transaction->is_half_done());
    if (report_.is_unfinished) {
      lose(fmt::format("cannot finish writing back to {}{}; the next run, or `mayfly gc`, tries again",
                       job_.mount.host, done ? "" : ": " + done.error().message));
    } else if (!done) {
      give_up(done.error());
    } else if (transaction) {
      name_failures(transaction->failures(), "cannot write back");
    }
    return {};
  }

  Result<> put_in_review() const {
    return set_aside(
        {.folder = job_.folders.review,
         .takes = [](const std::string&, const Change& change) { return change.goes_ahead(); },
         .is_in_source = [&](const std::string& path) { return !plan_.never_in_source.contains(path); }},
        job_.mount, staging_, plan_.changes);
  }

  void name_failures(const auto& failures, std::string_view lead) {
    std::map<std::string, std::vector<std::string>> by_cause;
    for (const auto& [path, why] : failures) by_cause[why].push_back(job_.mount.guest_path(path));
    constexpr std::size_t most = 4;
    for (std::size_t said = 0; const auto& [why, paths] : by_cause) {
      if (++said > most) return lose(fmt::format("{} more entries, which the log names", lead));
      lose(fmt::format("{} {}: {}", lead, name_some(paths), why));
    }
  }

  void name_what_stays() {
    report_.notes.insert(report_.notes.end(), plan_.findings.notes.begin(), plan_.findings.notes.end());
    name_failures(plan_.refused, "cannot bring back");
    if (!plan_.failure.empty())
      lose(fmt::format("cannot write back to {}: {}", job_.mount.host, plan_.failure));
    if (any_change(plan_.changes, [](const Change& change) { return change.held == Reason::lost; })) {
      if (report_.notes.empty())
        lose(fmt::format("some changes to {} did not survive a crash", job_.mount.host));
      report_.outcome = Writeback::lost;
    }
    if (const auto paths = paths_in_conflict(job_.mount, plan_.changes); !paths.empty()) {
      report_.outcome = std::max(report_.outcome, Writeback::conflict);
      report_.notes.push_back("also changed on the host, whose version stays: " + name_some(paths));
    }
  }

  // Returns whether there was anything to keep, and it is kept.
  bool keep(Aside aside, const Changes& changes, std::string_view what) {
    aside.only_adds = plan_.is_doubted;
    const auto is_taken = [&](const auto& entry) {
      return !entry.second.incidental && aside.takes(entry.first, entry.second);
    };
    if (std::none_of(changes.begin(), changes.end(), is_taken)) return false;
    const auto kept = set_aside(aside, job_.mount, staging_, changes);
    if (kept) return true;
    // The staging folder has the only copy, so it stays until there is room to keep it.
    const bool can_retry = is_disk_fault(kept.error());
    report_.is_unfinished |= can_retry;
    obstacle_ = std::max(obstacle_, Obstacle::lasting);
    lose(fmt::format("cannot keep all of {} in {}: {}{}", what, aside.folder, kept.error().message,
                     can_retry ? "; the next run, or `mayfly gc`, tries again" : ""));
    return false;
  }

  void keep_aside() {
    const Folders& folders = job_.folders;
    const auto unapplied = [](const std::string&, const Change& change) { return is_unapplied(change.held); };
    report_.kept = keep({folders.kept, unapplied}, plan_.changes, "the task's version");
    if (report_.kept) {
      const char* caveat = plan_.is_doubted ? ", which may be damaged,"
                           : plan_.is_whole ? ""
                                            : ", as far as it arrived,";
      report_.notes.push_back(fmt::format("the task's version{} is kept in {}", caveat, folders.kept));
    }
    const auto withheld = [](const std::string&, const Change& change) {
      return is_kept_as_withheld(change.held) && !(change.after && change.after->kind == Kind::special);
    };
    const auto every = [](const std::string&, const Change&) { return true; };
    report_.kept_withheld = keep({folders.withheld, withheld, {}, true}, plan_.changes, "what was withheld");
    report_.kept_withheld |=
        keep({folders.withheld, every, {}, true}, plan_.findings.originals, "what was withheld");
  }

  Job job_;
  const Owner& owner_;
  Fd stream_;
  Fd review_;
  PackedMount packed_;
  Journal journal_;
  Staging staging_;
  Plan plan_;
  bool has_plan_ = true;  // it is saved, or has no changes to save
  Obstacle obstacle_ = Obstacle::none;
  Report report_;
};

}  // namespace

Result<> run_write_back(Job job, JobFiles files, const Owner& owner) {
  const Folders& folders = job.folders;
  Fd review = folders.review.empty() ? Fd() : TRY(open_file(folders.review, O_RDONLY | O_DIRECTORY));
  Fd staging = TRY(open_file(folders.staging, O_RDONLY | O_DIRECTORY));
  Staging::Place place{folders.staging, std::move(staging)};
  return WriteBack(std::move(job), std::move(files), std::move(review), std::move(place), owner).run();
}

}  // namespace mayfly::writeback

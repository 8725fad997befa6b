#include "workspace/writer.h"

#include <sys/file.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "lib/base/failpoint.h"
#include "lib/base/files.h"
#include "lib/base/random.h"
#include "lib/store/store.h"

namespace mayfly::workspace {

Result<std::unique_ptr<BoundaryLog>> reopen_log(const Home& home, const std::string& path,
                                                const std::string& sandbox) {
  Status status{};
  const bool is_file = ::lstat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode);
  return BoundaryLog::open(is_file ? path : home.data + "/resumed.jsonl", sandbox);
}

KeptFolders::KeptFolders(const Home& state, const std::string& sandbox)
    : home(state),
      kept(fmt::format("{}/kept/{}", state.data, sandbox)),
      withheld(kept + std::string(withheld_suffix)) {
  if (!make_directories(kept)) return;  // Writer::start() reports it
  in_use_ = open_file(kept, O_RDONLY | O_DIRECTORY).value_or(Fd());
  ::flock(in_use_.get(), LOCK_SH);
}

KeptFolders::~KeptFolders() {
  // An earlier write-back of this sandbox may be finished while a later one runs. The later one cannot
  // make the folders again, so they stay while it holds the lock.
  if (::flock(in_use_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return;
  ::rmdir(kept.c_str());
  ::rmdir(withheld.c_str());
}

std::uint64_t trim_withheld(const Home& home, Duration max_age) {
  const auto oldest = std::chrono::system_clock::now() - max_age;
  const std::string folder = home.data + "/kept";
  std::uint64_t freed = 0;
  for (const auto& name : names_in(folder)) {
    const std::string path = join_path(folder, name);
    Status status{};
    if (!name.ends_with(withheld_suffix) || ::lstat(path.c_str(), &status) != 0) continue;
    // An empty one belongs to a write-back that is under way.
    const bool is_empty = names_in(path).empty();
    if (is_empty || std::chrono::system_clock::from_time_t(status.st_mtime) > oldest) continue;
    const std::uint64_t size = space_used(path);
    if (remove_tree(path)) freed += size;
  }
  return freed;
}

IntentFacts new_intent_facts(const Mount& mount, const std::string& sandbox, const std::string& log) {
  return {.sandbox = sandbox,
          .log = log,
          .host = mount.host,
          .guest = mount.guest,
          .single_file = mount.single_file,
          .journal = std::string(journal_prefix) + random_hex(6)};
}

Writer::Writer(std::unique_ptr<IntentRecord> intent, const KeptFolders& kept, Recording recording)
    : intent_(std::move(intent)),
      home_(kept.home),
      mount_{.host = intent_->facts().host,
             .guest = intent_->facts().guest,
             .writable = true,
             .single_file = intent_->facts().single_file},
      folders_{intent_->staging_path(), intent_->facts().review, kept.kept, kept.withheld},
      recording_(recording),
      provenance_{.sandbox = intent_->facts().sandbox, .log = intent_->facts().log} {
  provenance_.describe(mount_);
}

Result<> Writer::start(Job job, int stream, int source, int disk) {
  job.folders = folders_;
  job.journal = intent_->facts().journal;
  job.provisional = recording_.record.provisional;
  for (const auto& folder : {folders_.staging, folders_.kept, folders_.withheld})
    TRY(make_directories(folder));
  if (!folders_.review.empty()) TRY(make_directories(folders_.review, 0777));
  // It holds the intent record's lock too, so that it may finish what it has begun if we are killed.
  return process_.start(job, {stream, source, disk, intent_->lock()});
}

Result<Receipt> Writer::receive(Job job, int stream, int source, int disk) {
  provenance_.describe(job.mount);
  provenance_.exclude = job.exclude;
  provenance_.include = job.include;
  provenance_.protected_paths = job.protected_paths;
  auto receipt =
      start(std::move(job), stream, source, disk).and_then([&] { return process_.receive<Receipt>(); });
  if (!receipt) received_ = Failure(receipt.error());
  return receipt;
}

// A copy's changes go to kept/ as they would to a review folder, so the source cannot be written.
Destination Writer::destination() const {
  if (folders_.review.empty()) return Destination::source;
  return folders_.review == folders_.kept ? Destination::kept : Destination::review;
}

// The log comes first: a change that is not in it is never made. The journal goes last, once the mount's
// record has advanced.
Result<WritebackReport> Writer::follow() {
  const auto changes = TRY(process_.receive<Changes>());
  Result<> logged = failpoint(owner_step);
  if (logged && intent_->stage() != IntentRecord::Stage::logged && !changes.empty()) {
    logged = recording_.recorder.record_ahead(recording_.log, mount_, changes, folders_.review);
    if (logged) (void)intent_->set_stage(IntentRecord::Stage::logged);
  }
  TRY(process_.send(Answer{logged ? "" : logged.error().message}));

  const Report report = TRY(process_.receive<Report>());
  WritebackReport result{{report.outcome}, {}, report.obstacle, report.failure.error(), report.has_deferred};
  Result<> advanced;
  if (!report.is_unfinished) {
    // The `file_withheld` records below may cancel `file_out` records from above. The intent record goes back
    // a stage, so that an attempt after a kill here logs its changes again.
    if (report.outcome != Writeback::complete) (void)intent_->set_stage(IntentRecord::Stage::applying);
    result.notes = recording_.recorder.record_withheld(recording_.log, mount_, report, folders_);
    record_provenance(report);
    advanced = advance_record(report);
    say_where(report, result);
  }
  result.notes.insert(result.notes.end(), report.notes.begin(), report.notes.end());
  if (!advanced) {
    process_ = {};
    result.obstacle = Obstacle::no_room;
    result.notes.push_back(
        fmt::format("cannot record the write-back to {}: {}; the next one, or `mayfly gc`, tries again",
                    mount_.host, advanced.error().message));
  }
  if (!advanced || report.is_unfinished) intent_->leave_for_later();
  if (advanced && (!process_.send(Answer{}) || !process_.ends_well())) intent_->leave_for_later();
  return result;
}

Result<> Writer::advance_record(const Report& report) {
  const IntentFacts& facts = intent_->facts();
  recording_.record.advance(report, destination(), folders_.review, facts.serial);
  if (!facts.record.empty()) {
    // The record's folder goes with its sandbox.
    if (auto stored = write_record(facts.record, recording_.record);
        !stored && stored.error().errnum != ENOENT)
      return stored;
  }
  (void)failpoint(owner_step);
  (void)intent_->set_stage(IntentRecord::Stage::ended);
  return {};
}

void Writer::say_where(const Report& report, WritebackReport& result) const {
  if (recording_.record.has_delivered) {
    const bool is_reviewed = destination() == Destination::review;
    result.Delivery::add({.place = is_reviewed ? ChangesPlace::in_folder : ChangesPlace::applied,
                          .folder = is_reviewed ? folders_.review : ""});
  }
  if (destination() == Destination::kept && delivers_any(report.changes))
    result.Delivery::add({Writeback::waiting, ChangesPlace::kept, folders_.kept});
  if (report.kept) result.Delivery::add({.place = ChangesPlace::kept, .folder = folders_.kept});
}

// Without this record a folder can still be applied, only with more conflicts. So a failure is passed over.
void Writer::record_provenance(const Report& report) {
  if (folders_.review.empty() && !report.kept) return;
  const Progress progress = recording_.record.progress_for(destination());
  const Agreement agreement{recording_.manifest, progress};
  if (!folders_.review.empty())
    (void)add_provenance(home_, folders_.review, provenance_, bases_for_review(report.changes, agreement));
  if (!report.kept) return;
  provenance_.is_doubted = report.is_doubted;
  (void)add_provenance(home_, folders_.kept, provenance_, bases_for_kept(report.changes, agreement));
}

WritebackReport Writer::finish(Answer answer) {
  const auto report = [&]() -> Result<WritebackReport> {
    TRY(received_);
    if (const auto turn = answer.objection.empty() ? intent_->take_turn() : Result<>(); !turn)
      answer.objection = turn.error().message;
    TRY(process_.send(answer));
    return follow();
  }();
  if (report) return *report;
  if (!process_.was_started())
    return WritebackReport::of_failure("cannot write back to " + mount_.host, report.error());
  const Error cause = process_.cause_of_death(report.error());
  WritebackReport second = take_over();
  second.notes.insert(second.notes.begin(),
                      fmt::format("the write-back to {} was interrupted: {}", mount_.host, cause.message));
  return second;
}

Result<> Writer::start_again(Job::Task task) {
  const auto source = open_file(mount_.root(), O_PATH | O_DIRECTORY | O_NOFOLLOW);
  if (!source && source.error().errnum != ENOENT && source.error().errnum != ENOTDIR)
    return Failure(source.error());
  return start({.task = task, .mount = mount_}, -1, source ? source->get() : -1, -1);
}

WritebackReport Writer::take_over() {
  const auto report = [&]() -> Result<WritebackReport> {
    TRY(intent_->take_turn());
    TRY(start_again(Job::Task::resume));
    return follow();
  }();
  if (report) return *report;
  intent_->leave_for_later();
  return {{Writeback::lost},
          {fmt::format(
              "cannot finish writing back to {}: {}; the next run, or `mayfly gc`, tries again from {}",
              mount_.host, process_.cause_of_death(report.error()).message, parent_path(folders_.staging))},
          Obstacle::interruption};
}

WritebackReport Writer::resume() {
  if (intent_->stage() == IntentRecord::Stage::ended) {
    if (!start_again(Job::Task::sweep) || !process_.ends_well()) intent_->leave_for_later();
    return {};
  }
  WritebackReport report = take_over();

  recording_.log.record_lines(LogEvent::writeback_resumed,
                              dump_json({{"path", mount_.guest}, {"writeback", name_of(report.outcome)}}));
  report.notes.insert(report.notes.begin(),
                      fmt::format("{} an interrupted write-back to {} from the sandbox {}",
                                  report.outcome == Writeback::lost ? "found" : "finished", mount_.host,
                                  intent_->facts().sandbox));
  return report;
}

std::vector<std::string> finish_abandoned_write_backs(const Home& home, std::uint64_t& freed) {
  std::vector<std::string> notes;
  freed += IntentRecord::adopt_abandoned(home, [&](std::unique_ptr<IntentRecord> intent) {
    const auto log = reopen_log(home, intent->facts().log, intent->facts().sandbox);
    const std::string& path = intent->facts().record;
    auto record = log.and_then([&](const auto&) { return path.empty() ? MountRecord() : read_record(path); });
    if (!record) {
      intent->leave_for_later();
      notes.push_back(
          fmt::format("cannot finish writing back to {}: {}", intent->facts().host, record.error().message));
      return;
    }
    const KeptFolders kept(home, intent->facts().sandbox);
    OutputRecorder recorder;
    const WritebackReport report = Writer(std::move(intent), kept, {**log, recorder, *record}).resume();
    notes.insert(notes.end(), report.notes.begin(), report.notes.end());
  });
  return notes;
}

}  // namespace mayfly::workspace

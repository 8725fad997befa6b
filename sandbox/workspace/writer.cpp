#include "sandbox/workspace/writer.h"

#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/files.h"
#include "base/store.h"
#include "base/text.h"
#include "base/unix_socket.h"
#include "sandbox/workspace/failpoint.h"

namespace mayfly::workspace {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view withheld_suffix = "-withheld";

// How long to wait for each message from mayfly-writeback, so that one that is stuck, or that a guest has
// taken over, cannot hold its owner for ever.
constexpr auto step_timeout = 1h;

// mayfly-writeback gets PATH, to find git, and the tests' failpoints. Other variables may hold secrets.
std::vector<std::string> small_environment() {
  std::vector<std::string> variables;
  for (const char* name : {"PATH", failpoints_variable}) {
    if (const auto value = environment_variable(name))
      variables.push_back(fmt::format("{}={}", name, *value));
  }
  return variables;
}

// Opens the log of a sandbox whose owner has died. If that is gone, or was a pipe or a terminal, the records
// go to resumed.jsonl.
Result<std::unique_ptr<BoundaryLog>> reopen_log(const Home& home, const TicketFacts& facts) {
  Status status{};
  const bool is_file = ::lstat(facts.log.c_str(), &status) == 0 && S_ISREG(status.st_mode);
  return BoundaryLog::open(is_file ? facts.log : home.data + "/resumed.jsonl", facts.sandbox);
}

}  // namespace

KeptFolders::KeptFolders(const Home& home, const std::string& sandbox)
    : kept(fmt::format("{}/kept/{}", home.data, sandbox)), withheld(kept + std::string(withheld_suffix)) {
  if (!make_directories(kept)) return;  // Writer::start() reports it
  in_use_ = open_file(kept, O_RDONLY | O_DIRECTORY).value_or(Fd());
  ::flock(in_use_.get(), LOCK_SH);
}

KeptFolders::~KeptFolders() {
  // An earlier write-back of this sandbox may be finished while a later one runs, which cannot make them
  // anew.
  if (::flock(in_use_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return;
  ::rmdir(kept.c_str());
  ::rmdir(withheld.c_str());
}

std::uint64_t trim_withheld(const Home& home, Duration max_age) {
  const auto oldest = std::chrono::system_clock::now() - max_age;
  const std::string folder = home.data + "/kept";
  std::uint64_t freed = 0;
  for (const auto& name : list_directory(folder).value_or(std::vector<std::string>())) {
    const std::string path = join_path(folder, name);
    Status status{};
    if (!name.ends_with(withheld_suffix) || ::lstat(path.c_str(), &status) != 0) continue;
    // An empty one belongs to a write-back that is under way.
    const bool is_empty = list_directory(path).value_or(std::vector<std::string>()).empty();
    if (is_empty || std::chrono::system_clock::from_time_t(status.st_mtime) > oldest) continue;
    const std::uint64_t size = space_used(path);
    if (remove_tree(path)) freed += size;
  }
  return freed;
}

Writer::Writer(std::unique_ptr<Ticket> ticket, const KeptFolders& kept, Recording recording)
    : ticket_(std::move(ticket)),
      mount_{.host = ticket_->facts().host,
             .guest = ticket_->facts().guest,
             .writable = true,
             .single_file = ticket_->facts().single_file},
      folders_{ticket_->staging_path(), ticket_->facts().review, kept.kept, kept.withheld},
      recording_(recording) {}

Result<> Writer::start(Job job, int stream, int source, int disk) {
  job.folders = folders_;
  job.journal = ticket_->facts().journal;
  for (const auto& folder : {folders_.staging, folders_.kept, folders_.withheld})
    TRY(make_directories(folder));
  if (!folders_.review.empty()) TRY(make_directories(folders_.review, 0777));
  auto [ours, theirs] = TRY(make_socket_pair());
  socket_ = std::move(ours);
  last_words_ = TRY(own(::memfd_create("stderr", MFD_CLOEXEC), "cannot create a memory file"));
  // It holds the ticket's lock too, so that it may finish what it has begun if we are killed.
  process_ = TRY(Process::spawn({
      .argv = {TRY(Install::find()).program("mayfly-writeback")},
      .fds = {theirs.get(), -1, last_words_.get(), stream, source, disk, ticket_->lock()},
      .env = small_environment(),
      .new_session = true,
  }));
  theirs.reset();
  return send_message(socket_.get(), job, after(step_timeout));
}

Result<Allowance> Writer::receive(Job job, int stream, int source, int disk) {
  auto allowance = start(std::move(job), stream, source, disk).and_then([&] {
    return receive_message<Allowance>(socket_.get(), after(step_timeout));
  });
  if (!allowance) received_ = Failure(allowance.error());
  return allowance;
}

// The records come first: a change that is not in the log is never made.
Result<WritebackReport> Writer::follow() {
  const auto changes = TRY(receive_message<Changes>(socket_.get(), after(step_timeout)));
  Result<> logged;
  if (ticket_->stage() != Ticket::Stage::logged && !changes.empty()) {
    logged = recording_.recorder.record_ahead(recording_.log, mount_, changes, folders_.review);
    if (logged) (void)ticket_->set_stage(Ticket::Stage::logged);
  }
  TRY(send_message(socket_.get(), Answer{logged ? "" : logged.error().message}, after(step_timeout)));

  Report report = TRY(receive_message<Report>(socket_.get(), after(step_timeout)));
  WritebackReport result{report.outcome};
  if (report.is_unfinished) {
    ticket_->leave_for_later();
  } else {
    // The `file_withheld` records below may cancel `file_out` records from above. The ticket goes back a
    // stage, so that an attempt after a kill here logs its changes again.
    if (report.outcome != Writeback::complete) (void)ticket_->set_stage(Ticket::Stage::applying);
    result.notes = recording_.recorder.record_withheld(recording_.log, mount_, report, folders_);
    recording_.progress.advance(report.changes);
    (void)ticket_->set_stage(Ticket::Stage::ended);
  }
  result.notes.insert(result.notes.end(), report.notes.begin(), report.notes.end());
  if (!send_message(socket_.get(), Answer{}, after(step_timeout)) || process_.wait(after(step_timeout)) != 0)
    ticket_->leave_for_later();
  return result;
}

Error Writer::cause_of_death(const Error& symptom) {
  const bool hung_up = symptom.errnum == EPIPE || symptom.errnum == ECONNRESET;
  const auto status = hung_up ? process_.wait(after(10s)) : Failure(symptom);
  process_ = {};
  if (!status) return symptom;
  std::string said(2048, '\0');
  said.resize(std::max<ssize_t>(::pread(last_words_.get(), said.data(), said.size(), 0), 0));
  if (!trim(said).empty()) return {std::string(trim(said))};
  if (*status > 128) return {fmt::format("mayfly-writeback was killed by signal {}", *status - 128)};
  return {fmt::format("mayfly-writeback ended with status {}", *status)};
}

WritebackReport Writer::finish(Answer answer) {
  const auto report = [&]() -> Result<WritebackReport> {
    TRY(received_);
    if (const auto turn = answer.objection.empty() ? ticket_->take_turn() : Result<>(); !turn)
      answer.objection = turn.error().message;
    TRY(send_message(socket_.get(), answer, after(step_timeout)));
    return follow();
  }();
  if (report) return *report;
  if (process_.pid() < 0)
    return {Writeback::lost,
            {fmt::format("cannot write back to {}: {}", mount_.host, report.error().message)}};
  const Error cause = cause_of_death(report.error());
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
    TRY(ticket_->take_turn());
    TRY(start_again(Job::Task::resume));
    return follow();
  }();
  if (report) return *report;
  ticket_->leave_for_later();
  return {
      Writeback::lost,
      {fmt::format("cannot finish writing back to {}: {}; the next run, or `mayfly gc`, tries again from {}",
                   mount_.host, cause_of_death(report.error()).message, parent_path(folders_.staging))}};
}

WritebackReport Writer::resume() {
  if (ticket_->stage() == Ticket::Stage::ended) {
    if (!start_again(Job::Task::sweep) || process_.wait(after(step_timeout)) != 0) ticket_->leave_for_later();
    return {};
  }
  WritebackReport report = take_over();
  static constexpr std::array outcomes{"complete", "conflict", "lost"};
  recording_.log.record_lines("writeback_resumed",
                              fmt::format(R"({{"path":{},"writeback":"{}"}})", quote_json(mount_.guest),
                                          outcomes.at(static_cast<std::size_t>(report.outcome))));
  report.notes.insert(report.notes.begin(),
                      fmt::format("{} an interrupted write-back to {} from the sandbox {}",
                                  report.outcome == Writeback::lost ? "found" : "finished", mount_.host,
                                  ticket_->facts().sandbox));
  return report;
}

std::vector<std::string> finish_abandoned_write_backs(const Home& home, std::uint64_t& freed) {
  std::vector<std::string> notes;
  freed += Ticket::adopt_abandoned(home, [&](std::unique_ptr<Ticket> ticket) {
    const auto log = reopen_log(home, ticket->facts());
    if (!log) {
      ticket->leave_for_later();
      notes.push_back(
          fmt::format("cannot finish writing back to {}: {}", ticket->facts().host, log.error().message));
      return;
    }
    const KeptFolders kept(home, ticket->facts().sandbox);
    OutputRecorder recorder;
    Progress progress;
    const WritebackReport report = Writer(std::move(ticket), kept, {**log, recorder, progress}).resume();
    notes.insert(notes.end(), report.notes.begin(), report.notes.end());
  });
  return notes;
}

}  // namespace mayfly::workspace

#include "sandbox/session.h"

#include "base/error_kind.h"

namespace mayfly {
namespace {

// A single run's denials are summed up at its end, which would be too late for a kept sandbox's client.
BoundaryLog::Observer noting_denials(BoundaryLog::Observer next, std::shared_ptr<Notes> notes) {
  return [next = std::move(next), notes = std::move(notes)](std::string_view event, const Json& fields) {
    if (next) next(event, fields);
    if (JsonObject(fields).text("decision") != "deny") return;
    EgressTally tally;
    tally.add(event, fields);
    for (const auto& line : tally.notes()) notes->add_once(line);
  };
}

SessionInfo describe(const Sandbox& sandbox, std::string image) {
  const Spec& spec = sandbox.spec();
  return {.id = sandbox.id(),
          .image = std::move(image),
          .started_from = sandbox.started_from(),
          .workdir = sandbox.workdir(),
          .log = sandbox.log_path(),
          .limits = spec.limits,
          .secrets = spec.egress.secrets.size() + spec.plain_secrets.size(),
          .deadline = sandbox.deadline()};
}

}  // namespace

void Notes::add(const std::string& line) {
  const std::lock_guard lock(mutex_);
  lines_.push_back(line);
}

void Notes::add_once(const std::string& line) {
  constexpr std::size_t max_said = 64;
  const std::lock_guard lock(mutex_);
  if (said_.size() < max_said && said_.insert(line).second) lines_.push_back(line);
}

std::vector<std::string> Notes::take() {
  const std::lock_guard lock(mutex_);
  return std::exchange(lines_, {});
}

Result<Session::Started> Session::start(const Host& host, SandboxPlan plan, StartOptions options) {
  Events events = TRY(Events::create());
  const auto notes = std::make_shared<Notes>();
  options.notify = [notes](const std::string& line) { notes->add(line); };
  if (plan.command.empty()) options.observer = noting_denials(std::move(options.observer), notes);
  std::string image = plan.image.name;
  auto [sandbox, claimed] = TRY(start_sandbox(host, std::move(plan), options));
  SessionInfo info = describe(*sandbox, std::move(image));
  auto session = std::make_shared<Session>(std::move(sandbox), std::move(info), notes, std::move(events));
  if (!claimed) session->ask_to_end(Failure(claimed.error()));
  return Started{std::move(session), std::move(claimed)};
}

Session::Session(std::unique_ptr<Sandbox> sandbox, SessionInfo info, std::shared_ptr<Notes> notes,
                 Events events)
    : Lifetime(std::move(events), info.deadline, sandbox->machine().exit_event()),
      sandbox_(std::move(sandbox)),
      info_(std::move(info)),
      notes_(std::move(notes)) {}

Result<std::shared_ptr<Sandbox>> Session::use(Purpose purpose) {
  const std::shared_ptr<void> token = hold(purpose);
  if (!token) return fail(ErrorKind::not_found, "the sandbox {} is ending", info_.id);
  return std::shared_ptr<Sandbox>(token, sandbox_.get());
}

FinalReport Session::finish(const Result<Outcome>& outcome) {
  FinalReport report = sandbox_->finish(outcome, Sandbox::Teardown::later);
  report.notes = notes_->take();
  return report;
}

}  // namespace mayfly

#include "sandbox/session/session.h"

#include <poll.h>

#include "lib/base/error_kind.h"

namespace mayfly {
namespace {

// A single run's denials are summed up at its end, which would be too late for a kept sandbox's client.
BoundaryLog::Observer noting_denials(BoundaryLog::Observer next, std::shared_ptr<Notes> notes) {
  return [next = std::move(next), notes = std::move(notes)](LogEvent event, const Json& fields) {
    if (next) next(event, fields);
    if (JsonObject(fields).text("decision") != "deny") return;
    EgressTally tally;
    tally.add(name_of(event), fields);
    for (const auto& line : tally.notes()) notes->add_once(line);
  };
}

SessionInfo describe(const Sandbox& sandbox, std::string image) {
  const Spec& spec = sandbox.spec();
  return {.id = sandbox.id(),
          .name = spec.name,
          .tenant = spec.tenant,
          .labels = spec.labels,
          .image = std::move(image),
          .started_from = sandbox.started_from(),
          .workdir = sandbox.workdir(),
          .log = sandbox.log_path(),
          .limits = spec.limits,
          .secrets = spec.egress.secrets.size() + spec.plain_secrets.size(),
          .first_deadline = sandbox.deadline(),
          .copy_origin = sandbox.copy_origin()};
}

}  // namespace

// A sandbox that writes back on a timer may go on adding lines that no client ever takes.
void Notes::add(const std::string& line) {
  constexpr std::size_t max_waiting = 1024;
  const std::lock_guard lock(mutex_);
  if (lines_.size() == max_waiting) lines_.erase(lines_.begin());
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
  const bool runs_one_command = !plan.command.empty();
  const auto origin = plan.origin;
  rootfs::ImageConfig image_config = plan.image.config;
  const auto idle_timeout = plan.spec.idle_timeout;
  auto [sandbox, claimed] = TRY(start_sandbox(host, std::move(plan), options));
  SessionInfo info = describe(*sandbox, std::move(image));
  info.image_config = std::move(image_config);
  info.entrypoint = sandbox->spec().entrypoint;
  info.runs_one_command = runs_one_command;
  info.is_live = sandbox->spec().workspace.live;
  info.may_have_work = sandbox->mounts().may_have_work();
  auto session = std::make_shared<Session>(std::move(sandbox), std::move(info), notes, std::move(events),
                                           options.background);
  // A sandbox for one command is never idle: it ends with that command.
  if (!runs_one_command) session->set_idle_timeout(idle_timeout);
  if (claimed && origin) claimed = session->take_up_commands(origin->contents.commands);
  if (!claimed) session->ask_to_end(Failure(claimed.error()));
  return Started{std::move(session), std::move(claimed)};
}

Session::Session(std::unique_ptr<Sandbox> sandbox, SessionInfo info, std::shared_ptr<Notes> notes,
                 Events events, Quota::Take background)
    : Lifetime(std::move(events), info.first_deadline, sandbox->machine().exit_event()),
      sandbox_(std::move(sandbox)),
      info_(std::move(info)),
      notes_(std::move(notes)),
      detached_(max_detached, "detached commands", std::move(background)) {}

Result<std::shared_ptr<Sandbox>> Session::use(Purpose purpose) {
  const std::shared_ptr<void> token = hold(purpose);
  if (token) return std::shared_ptr<Sandbox>(token, sandbox_.get());
  return refuse_as_ending();
}

Failure Session::refuse_as_ending() const {
  if (is_ending_as(Reason::paused)) return refuse_as_paused(info_.id);
  return fail(ErrorKind::not_found, "the sandbox {} is ending", info_.id);
}

Result<Mounts::Synced> Session::sync(const workspace::StreamRequest& request, bool merges) {
  return TRY(use(Purpose::write_back))->mounts().sync(request, false, merges);
}

Result<Mounts::Synced> Session::stop_and_sync(const workspace::StreamRequest& request) {
  const auto sandbox = TRY(use(Purpose::alone));
  stop_holders();
  return sandbox->stop_and_sync(request);
}

Result<FinalReport> Session::end() {
  using namespace std::chrono_literals;
  if (const auto sandbox = use(Purpose::alone)) {
    if ((*sandbox)->mounts().may_have_work()) {
      stop_holders();
      TRY((*sandbox)->secure_changes());
    }
    ask_to_end(Outcome{});
  }
  // It may have been ending already, and be unable to.
  while (!wait_for(end_event(), POLLIN, after(1s))) {
    if (lacks_room_)
      return WritebackReport{{}, {"the machine that runs it has no room for them"}, Obstacle::no_room}
          .refuse_to_end(info_.id);
  }
  return wait_for_end();
}

Duration Session::lifetime() const {
  return info_.limits.timeout + std::chrono::duration_cast<Duration>(deadline() - info_.first_deadline);
}

Result<> Session::update(const PolicyChange& change) {
  // A client renews secrets in the background, which must not keep the sandbox from being idle.
  const auto sandbox = TRY(use(change.only_renews_secrets() ? Purpose::query : Purpose::task));
  const std::lock_guard lock(update_mutex_);
  auto updated = sandbox->update(change);
  move_deadline(sandbox->deadline());
  return updated;
}

Result<std::shared_ptr<TrackedCommand>> Session::launch(Sandbox& sandbox, ExecRequest request) {
  if (!request.context.empty()) {
    const std::string owner = TRY(make_room_for_context(sandbox, request.context));
    if (request.user.empty()) request.user = owner;
  }
  const auto execution = TRY(sandbox.start(request));
  const std::string& user = request.user.empty() ? sandbox.user() : request.user;
  const std::string& workdir = request.workdir.empty() ? sandbox.workdir() : request.workdir;
  return commands_.add({.id = execution->id(),
                        .agents_id = execution->id(),
                        .command = request.argv,
                        .user = user.empty() ? "root" : user,
                        .workdir = workdir.empty() ? "/" : workdir,
                        .context = request.context,
                        .terminal = request.terminal.has_value(),
                        .detached = request.detached},
                       execution);
}

Result<Outcome> Session::follow(Sandbox& sandbox, TrackedCommand& command, const OutputSink& sink) {
  const auto execution = TRY(command.execution());
  const std::stop_callback on_stop(stop_token(), [&] { execution->cancel(SIGTERM); });
  std::uint64_t offset = 0;
  auto outcome = sandbox.wait(*execution, [&](Stream stream, std::string_view bytes, const WaitLimit& limit) {
    if (stream != Stream::results) command.pass_offset(offset += bytes.size());
    return sink(stream, bytes, limit);
  });
  // Only the guest can tell that it has no such user.
  if (!outcome && outcome.error().kind == ErrorKind::no_such_user) outcome.error().field = "user";
  if (outcome && outcome->exit_code != agent::Exit::cannot_run) note_context_user(sandbox, command.facts());
  commands_.end(command, outcome);
  return outcome;
}

Result<std::shared_ptr<TrackedCommand>> Session::detach(const ExecRequest& request,
                                                        std::optional<std::string> input) {
  auto room = TRY(detached_.take());
  auto sandbox = TRY(use());
  const auto command = TRY(launch(*sandbox, request));
  const auto execution = TRY(command->execution());
  command->takes_input = request.input && !input;
  follow_in_background(std::move(sandbox), std::move(room), command, std::move(input));
  if (execution->await_pid(deadline()) == 0) TRY(command->await_end(deadline()));
  return command;
}

void Session::follow_in_background(std::shared_ptr<Sandbox> sandbox, Quota::Room room,
                                   const std::shared_ptr<TrackedCommand>& command,
                                   std::optional<std::string> input) {
  const auto execution = *command->execution();
  std::thread([self = shared_from_this(), sandbox = std::move(sandbox), room = std::move(room), command,
               execution, input = std::move(input)]() mutable {
    {
      const std::jthread feeder = feed_in_background(execution, std::move(input));
      const auto refuse = [](Stream, std::string_view, const WaitLimit&) -> Result<> {
        return fail("output out of turn");
      };
      (void)self->follow(*sandbox, *command, refuse);
    }
    // The pool's quota must get its room back before the sandbox, and with it the pool, can end.
    room.reset();
    sandbox.reset();
  }).detach();
}

Result<std::vector<std::string>> Session::contexts(Sandbox& sandbox) {
  const auto channel = TRY(sandbox.ask_agent(agent::Kind::list_contexts, {}));
  std::vector<std::string> names;
  for (agent::Frame frame; (frame = TRY(channel->read())).kind != agent::Kind::done;) {
    // The names are not logged, so a guest must not be able to send anything else as one.
    if (frame.kind != agent::Kind::entry || names.size() == agent::max_contexts || !check_name(frame.payload))
      return agent::unexpected(frame);
    names.push_back(frame.payload);
  }
  return names;
}

// A sandbox that was restored has contexts that this process never saw, so the guest is asked for its list.
Result<std::string> Session::make_room_for_context(Sandbox& sandbox, const std::string& name) {
  const std::lock_guard lock(contexts_mutex_);
  if (contexts_.contains(name)) return contexts_[name];
  for (const auto& other : TRY(contexts(sandbox))) contexts_.try_emplace(other);
  if (!contexts_.contains(name) && contexts_.size() >= agent::max_contexts) {
    return with_hint(
        with_field(fail(ErrorKind::full, "the sandbox has {} Python contexts already", agent::max_contexts),
                   "context"),
        "drop one with `mayfly eval --reset --context NAME`");
  }
  return contexts_[name];
}

// A later cell that names no user runs as this one did, and must be logged so.
void Session::note_context_user(const Sandbox& sandbox, const CommandFacts& cell) {
  const std::lock_guard lock(contexts_mutex_);
  const auto context = contexts_.find(cell.context);
  const bool is_default = cell.user == (sandbox.user().empty() ? "root" : sandbox.user());
  if (context != contexts_.end()) context->second = is_default ? "" : cell.user;
}

Result<> Session::drop_context(Sandbox& sandbox, const std::string& name) {
  const std::lock_guard lock(contexts_mutex_);
  contexts_.erase(name);
  auto dropped = TRY(sandbox.ask_agent(agent::Kind::drop_context, name))->await_done();
  if (!dropped && dropped.error().errnum == ENOENT) dropped.error().kind = ErrorKind::not_found;
  return dropped;
}

std::uint64_t Session::disk_used() {
  const std::lock_guard lock(share_mutex_);
  if (!is_finishing_) disk_used_ = sandbox_->disk_used();
  return disk_used_;
}

void Session::hold_to(const HostShare& share) {
  const std::lock_guard lock(share_mutex_);
  if (!is_finishing_) sandbox_->hold_to(share);
}

void Session::note_limit(const char* limit, const std::string& line) {
  const std::lock_guard lock(share_mutex_);
  if (is_finishing_ || !noted_limits_.insert(limit).second) return;
  record_limit(sandbox_->log(), limit, "host");
  notes_->add(line);
}

FinalReport Session::finish(const Result<Outcome>& outcome) {
  {
    const std::lock_guard lock(share_mutex_);
    is_finishing_ = true;
  }
  const auto waits_for_room = [this](Duration waited) {
    if (!lacks_room_.exchange(true) && on_lack_of_room) on_lack_of_room();
    return waited <
           (is_hurried || info_.runs_one_command ? Sandbox::short_wait_for_room : long_wait_for_room);
  };
  FinalReport report = sandbox_->finish(outcome, {.leaves_vm = true,
                                                  .is_abandoned = [this] { return is_abandoned(); },
                                                  .waits_for_room = waits_for_room});
  report.notes = notes_->take();
  return report;
}

}  // namespace mayfly

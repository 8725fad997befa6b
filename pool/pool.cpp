#include "pool/pool.h"

#include <algorithm>

#include "pool/refusal.h"
#include "sandbox/task_request.h"

namespace mayfly::pool {
namespace {

constexpr std::size_t max_departed = 256;

// The longest that a refill gives way to a claim, and then to its task.
constexpr auto claim_pause = std::chrono::seconds(10);
constexpr auto task_pause = std::chrono::seconds(1);

Outcome drained() { return {Reason::cancelled, 128 + SIGTERM}; }

Profile profile_of(const Sandbox& sandbox, const rootfs::Image& image, const std::string& started_from) {
  const Spec& spec = sandbox.spec();
  return {.id = sandbox.id(),
          .image = image.name,
          .started_from = started_from,
          .workdir = !spec.workdir.empty() ? spec.workdir : image.config.working_dir,
          .log = sandbox.log_path(),
          .limits = spec.limits,
          .secrets = spec.egress.secrets.size() + spec.plain_secrets.size(),
          .deadline = sandbox.deadline()};
}

// Only the guest can tell that its image has no such user or group.
Result<> blame_user(const Result<>& claimed, const Spec& spec) {
  if (claimed || spec.user.empty()) return claimed;
  const auto mentions = [&](const char* word) {
    return claimed.error().message.find(word) != std::string::npos;
  };
  return mentions("user") || mentions("group") ? blame("user", claimed) : claimed;
}

}  // namespace

void tell_operator(const std::string& line) { report("mayfly-pool", {line}); }

Pool::Pool(Host host, Config config)
    : host_(std::move(host)),
      config_(std::move(config)),
      admission_(config_.capacity),
      stock_(host_, config_.warm, tell_operator) {}

Result<Sandbox::Parts> Pool::gather(Order& order, const rootfs::Image& image, const Notify& notify) {
  const Spec& spec = order.spec;
  const Shape shape = Shape::of(spec);
  auto egress = TRY(Egress::launch(spec.egress, host_.install));
  auto warm = spec.cold ? std::nullopt : stock_.take(image, shape);
  LiveId id = warm ? LiveId{warm->vm.machine->id()} : TRY(LiveId::create(host_.home));
  auto workspace = blame("mounts", Workspace::prepare(spec.workspace, host_.home, id.id));
  if (!workspace) {
    if (warm) stock_.put_back(std::move(*warm));
    return Failure(workspace.error());
  }
  order.timings.mark("pack mounts");
  auto vm = warm ? Result<ReadyMachine>(std::move(warm->vm))
                 : (spec.cold ? boot_machine : restore_machine)({host_, image, shape, notify, order.timings},
                                                                std::move(id));
  if (!vm && vm.error().message.starts_with("--prewarm")) vm = blame("prewarm", std::move(vm));
  if (!vm) return Failure(vm.error());
  return Sandbox::Parts{std::move(order.spec),
                        std::move(*vm),
                        std::move(*workspace),
                        order.command.value_or(std::vector<std::string>()),
                        notify,
                        std::move(egress)};
}

Result<Pool::Claimed> Pool::claim(Order& order) {
  const auto asked_at = Clock::now();
  TRY(config_.ceilings.enforce(order.spec, host_.home));
  const auto image = TRY(blame("image", rootfs::open_image(host_.home, host_.install, order.spec.image)));
  if (order.command)
    order.command = TRY(blame("command", full_command(order.spec, image.config, *order.command)));
  const auto notes = std::make_shared<Notes>();
  const auto warnings = TRY(blame("cpus", check_enforceable(host_, order.spec)));
  for (const auto& warning : warnings) notes->add(warning);
  Fd asked = TRY(make_event());
  Fd ended = TRY(make_event());
  order.timings.mark("check request");

  Admission::Slot slot = TRY(admission_.enter(order.spec.limits.memory));
  if (order.is_unwanted()) return refuse(408, "the client left while it waited");
  order.timings.mark("queue");
  const auto pause = stock_.pause_refill(claim_pause);
  ++starting_;
  const std::shared_ptr<void> counted(this, [this](void*) { --starting_; });

  const std::string log = order.spec.log;
  auto parts = TRY(gather(order, image, [notes](const std::string& line) { notes->add(line); }));
  const std::string started_from = parts.vm.started_from;
  auto created = Sandbox::create(host_, image, std::move(parts));
  const bool log_failed = !created && !log.empty() && created.error().message.find(log) != std::string::npos;
  auto sandbox = TRY(log_failed ? blame("log", std::move(created)) : std::move(created));
  // A single run's denials are summed up at its end, which comes too late for a kept sandbox's client.
  sandbox->log().observe(
      [this, denials = order.command ? nullptr : notes](std::string_view event, const Json& fields) {
        observe(event, fields, denials.get());
      });
  const Result<> status = blame_user(sandbox->claim(host_), sandbox->spec());
  order.timings.mark("claim");
  metrics_.count_start(started_from, Clock::now() - asked_at);

  Profile profile = profile_of(*sandbox, image, started_from);
  const auto session = std::make_shared<Session>(std::move(sandbox), std::move(profile), notes,
                                                 std::move(asked), std::move(ended));
  if (!status) session->ask_to_end(Failure(status.error()));
  adopt(session, std::move(slot), stock_.pause_refill(task_pause));
  return Claimed{session, status};
}

void Pool::observe(std::string_view event, const Json& fields, Notes* denials) {
  JsonObject record(fields);
  if (event == "limit") return metrics_.count_limit(record.text("limit").value_or(""));
  if (record.text("decision") != "deny") return;
  metrics_.count_denial(std::string(event), record.integer("unrecorded").value_or(1));
  if (denials == nullptr) return;
  EgressTally tally;
  tally.add(event, fields);
  for (const auto& line : tally.notes()) denials->add_once(line);
}

void Pool::adopt(const std::shared_ptr<Session>& session, Admission::Slot slot, std::shared_ptr<void> pause) {
  const std::lock_guard lock(mutex_);
  std::thread([this, session, slot = std::move(slot), pause = std::move(pause)]() mutable {
    session->keep([&](const End& end) { retire(session->profile(), end); });
    // A jailer that was killed could not clear up after itself.
    if (session->wait_for_end().error) sweep_leftovers(host_.home, host_.cgroup_parent);
    pause.reset();
    slot.reset();
  }).detach();
  sessions_.emplace(session->profile().id, session);
  if (drain_patience_) session->ask_to_end(drained(), *drain_patience_);
}

void Pool::retire(const Profile& profile, const End& end) {
  const char* reason = name_of(end.ending.outcome.reason);
  const char* writeback = name_of(end.ending.writeback);
  metrics_.count_end(reason, writeback, Clock::now() - profile.started);
  // After an expiry or a drain no client is there to hear where the work went.
  if (end.ending.writeback != Writeback::complete) {
    for (const auto& note : end.notes) tell_operator(fmt::format("{}: {}", profile.id, note));
  }
  const std::lock_guard lock(mutex_);
  sessions_.erase(profile.id);
  if (departed_.size() == max_departed) departed_.pop_front();
  departed_.push_back(
      {profile.id, profile.log, fmt::format("reason: {}, write-back: {}", reason, writeback)});
}

Result<std::shared_ptr<Session>> Pool::find(const std::string& id) const {
  const std::lock_guard lock(mutex_);
  if (const auto found = sessions_.find(id); found != sessions_.end()) return found->second;
  const auto gone = std::ranges::find(departed_, id, &Departed::id);
  if (gone == departed_.end()) return refuse(404, fmt::format("there is no sandbox '{}'", id));
  return refuse(404, fmt::format("the sandbox {} has ended ({})", id, gone->how));
}

Result<std::string> Pool::log_of(const std::string& id) const {
  const auto session = find(id);
  if (session) return (*session)->profile().log;
  const std::lock_guard lock(mutex_);
  const auto gone = std::ranges::find(departed_, id, &Departed::id);
  if (gone == departed_.end()) return Failure(session.error());
  return gone->log;
}

std::vector<std::shared_ptr<Session>> Pool::sessions() const {
  std::vector<std::shared_ptr<Session>> all;
  const std::lock_guard lock(mutex_);
  all.reserve(sessions_.size());
  for (const auto& [id, session] : sessions_) all.push_back(session);
  std::ranges::sort(all, {}, [](const auto& session) { return session->profile().started; });
  return all;
}

Gauges Pool::gauges() {
  const Admission::Load load = admission_.load();
  const std::size_t starting = starting_;
  const auto live = sessions();
  // The rest of the slots belong to VMs that are being torn down.
  const std::size_t leaving = load.sandboxes - std::min(load.sandboxes, starting + live.size());
  Gauges now{.sandboxes = {{"warm", stock_.size()},
                           {"queued", load.queued},
                           {"starting", starting},
                           {"running", 0},
                           {"idle", 0},
                           {"ending", leaving}},
             .memory = load.memory};
  for (const auto& session : live) {
    ++now.sandboxes[session->state()];
    now.secrets += session->profile().secrets;
  }
  return now;
}

void Pool::drain(Deadline patience, int drained_event) {
  stock_.stop_refill();
  admission_.close([drained_event] { signal_event(drained_event); });
  const std::lock_guard lock(mutex_);
  drain_patience_ = patience;
  for (const auto& [id, session] : sessions_) session->ask_to_end(drained(), patience);
}

void Pool::close() {
  // The thread that gave back the last slot may still hold this lock.
  (void)admission_.load();
  stock_.close();
}

}  // namespace mayfly::pool

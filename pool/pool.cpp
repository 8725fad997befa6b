#include "pool/pool.h"

#include <algorithm>

#include "lib/api/refusal.h"
#include "pool/wiping.h"
#include "rootfs/image_store.h"
#include "sandbox/checkpoint/description.h"
#include "sandbox/migrations.h"
#include "sandbox/mounts/live_marks.h"
#include "workspace/record_store.h"

namespace mayfly::pool {
namespace {

constexpr std::ptrdiff_t max_ended_sessions = 256;  // of each tenant

// The longest that refills of the warm pool wait for a sandbox to start, and then for its task.
constexpr auto start_pause = std::chrono::seconds(10);
constexpr auto task_pause = std::chrono::seconds(1);

// Whether this tenant may name the sandbox by this id or name. `sandbox` may be a live one or an ended one.
bool answers_to(const auto& sandbox, const std::string& id, const std::string& tenant) {
  if (sandbox.tenant != tenant) return tenant.empty() && sandbox.id == id;
  return sandbox.id == id || (!id.empty() && sandbox.name == id);
}

Outcome drained() { return {Reason::cancelled, 128 + SIGTERM}; }

}  // namespace

void tell_operator(const std::string& line) { report("mayfly-pool", {line}); }

Pool::Pool(Host host, Config config)
    : host_(std::move(host)),
      config_(std::move(config)),
      admission_(config_.capacity),
      warm_(host_, config_.warm, tell_operator) {
  for (const LiveMark& dead : close_dead_sandboxes(host_.home)) {
    tell_operator(dead.describe());
    remember_end({dead.id, dead.name, dead.tenant, dead.log, Reason::error, dead.delivery(host_.home)});
  }
  workspace::RecordStore::sweep_local(host_.home);
  for (const auto& tenant : BlobStore::tenants(host_.home)) {
    const WaitingChanges waiting = BlobStore(host_.home, tenant).changes();
    waiting.sweep_drafts();
    migrate_bare_streams(waiting, [&](const std::string& id) {
      return last_event(find_default_log(host_.home, id), id) == "end";
    });
  }
}

Result<> Pool::allow(Spec& spec) const {
  if (!spec.tenant.empty()) {
    const auto tenant = TRY(ledger_.find(spec.tenant));
    spec.blob_quota = tenant->max_sent;
    TRY(Images::check_owner(rootfs::canonical_name(spec.image).value_or(spec.image), spec.tenant));
    TRY(tenant->ceilings.enforce(spec, host_.home));
  }
  return config_.ceilings.enforce(spec, host_.home);
}

// A tenant gets the same error for a missing image as for another tenant's, and that error names no other
// image.
Result<rootfs::Image> Pool::open_image(const std::string& name, const std::string& tenant) {
  TRY(images_.fetch(name, ledger_.tenant_count()));
  auto image = rootfs::open_image(host_.home, host_.install, name);
  const bool is_missing =
      image ? !Images::check_owner(image->name, tenant) : image.error().kind == ErrorKind::not_found;
  if (is_missing && !tenant.empty())
    return with_field(fail(ErrorKind::invalid, "there is no image named '{}'", name), "image");
  return blame("image", std::move(image));
}

Result<Pool::Room> Pool::take_room(const Spec& spec) {
  Room room;
  if (!spec.tenant.empty())
    room.of_tenant = TRY(ledger_.take_room(*TRY(ledger_.find(spec.tenant)), spec.limits.memory));
  auto slot = admission_.enter(spec.limits.memory);
  // The original message has the server's totals, which a tenant must not learn.
  if (!slot && !spec.tenant.empty() && slot.error().kind == ErrorKind::full)
    return with_hint(fail(ErrorKind::full, "the pool is full"), "try again later");
  room.slot = TRY(std::move(slot));
  return room;
}

Result<Session::Started> Pool::start(Request& request) {
  const auto asked_at = Clock::now();
  TRY(allow(request.spec));
  if (request.spec.from.empty() && !request.origin) {
    if (const auto found = open_image(request.spec.image, request.spec.tenant); !found)
      return api::lead_with_field(found.error());
  }
  if (!request.spec.from.empty())
    request.spec.egress.proxy_state.authority = checkpoints_.keys_of(request.spec.from).authority;
  const bool resumes = request.origin && request.origin->record.kind == checkpoint::Kind::paused;
  auto plan =
      SandboxPlan::make(std::move(request.spec), request.command, host_.home, host_.install, request.origin);
  if (!plan) return api::lead_with_field(plan.error());
  // An image that was named by its id may be another tenant's.
  TRY(Images::check_owner(plan->image.name, plan->spec.tenant));
  if (request.command) request.command = plan->command;
  const auto name = TRY(reserve_name(plan->spec, resumes ? request.origin->record.sandbox : ""));
  request.timings.mark("check request");

  Room room = TRY(take_room(plan->spec));
  const std::string tenant = plan->spec.tenant;
  if (!tenant.empty()) {
    const BlobStore blobs(host_.home, tenant, plan->spec.blob_quota);
    TRY(ledger_.account(tenant).storage.charge(blobs.room_needed(plan->spec.sent_disks)));
  }
  if (request.client_has_left()) return fail(ErrorKind::timed_out, "the client left while it waited");
  request.timings.mark("queue");
  const auto pause = warm_.pause_refill(start_pause);
  ++starting_;
  const std::shared_ptr<void> counted(this, [this](void*) { --starting_; });

  auto started = Session::start(host_, std::move(*plan),
                                {.timings = request.timings,
                                 .warm = &warm_,
                                 .observer = std::bind_front(&Pool::count_event, this),
                                 .background = [this, tenant] { return ledger_.take_background(tenant); },
                                 .warns_of_room = request.warns_of_room});
  wipe_stack();
  if (!started) return api::lead_with_field(started.error());
  if (!started->claimed) started->claimed = api::lead_with_field(started->claimed.error());
  metrics_.count_start(started->session->info().started_from, Clock::now() - asked_at);
  adopt(started->session, std::move(room.slot), std::move(room.of_tenant));
  return started;
}

// The token holds the name until the sandbox is among the sessions, or has failed to start.
Result<std::shared_ptr<void>> Pool::reserve_name(const Spec& spec, const std::string& resumed) {
  const std::string &name = spec.name, &tenant = spec.tenant;
  if (name.empty()) return nullptr;
  if (const auto paused = checkpoints_.store(tenant).find(checkpoint::Kind::paused, name);
      paused && paused->id != resumed)
    return api::refuse(ErrorKind::conflict, "name",
                       fmt::format("a paused sandbox is called '{}' already", name));
  const std::lock_guard lock(mutex_);
  const auto has_it = [&](const auto& entry) {
    return entry.second->info().name == name && entry.second->info().tenant == tenant;
  };
  if (std::ranges::any_of(sessions_, has_it) || !starting_names_.emplace(tenant, name).second)
    return api::refuse(ErrorKind::conflict, "name", fmt::format("a sandbox is called '{}' already", name));
  return std::shared_ptr<void>(this, [this, name, tenant](void*) {
    const std::lock_guard leaving(mutex_);
    starting_names_.erase({tenant, name});
  });
}

Result<> Pool::update(Session& session, const PolicyChange& change) const {
  const Duration age = session.lifetime() - std::chrono::ceil<Duration>(session.deadline() - Clock::now());
  if (const std::string& tenant = session.info().tenant; !tenant.empty())
    TRY(TRY(ledger_.find(tenant))->ceilings.check_change(change, age));
  TRY(config_.ceilings.check_change(change, age));
  const auto updated = session.update(change);
  return updated ? updated : api::lead_with_field(updated.error());
}

void Pool::count_event(LogEvent event, const Json& fields) {
  JsonObject record(fields);
  if (event == LogEvent::limit) metrics_.count_limit(record.text("limit").value_or(""));
  if (record.text("decision") == "deny")
    metrics_.count_denial(std::string(name_of(event)), record.integer("unrecorded").value_or(1));
}

void Pool::adopt(const std::shared_ptr<Session>& session, Admission::Slot slot, std::shared_ptr<void> room) {
  auto pause = warm_.pause_refill(task_pause);
  const SessionInfo& info = session->info();
  LiveMark{info.id, info.name, info.tenant, info.log, info.started_ns, info.may_have_work, info.labels}.set(
      host_.home);
  session->on_lack_of_room = [id = info.id] {
    tell_operator(
        fmt::format("{} must end, but there is no room for its changes, so its VM stays: free some space, or "
                    "`mayfly rm --abandon {}`",
                    id, id));
  };
  if (!info.tenant.empty()) ledger_.account(info.tenant).governor.adopt(session);
  const std::lock_guard lock(mutex_);
  std::thread([this, session, slot = std::move(slot), room = std::move(room),
               pause = std::move(pause)]() mutable {
    session->run_to_end([&](const FinalReport& report) {
      // A tenant that has been told of this end must find room for its next sandbox.
      room.reset();
      retire(session->info(), report);
    });
    // A jailer that was killed could not clear up after itself.
    if (session->wait_for_end().error) sweep_leftovers(host_.home, host_.cgroup_parent);
    pause.reset();
    trim_own_logs();
    slot.reset();
  }).detach();
  sessions_.emplace(session->info().id, session);
  if (drain_deadline_) stop(session);
}

// With the mutex held. A sandbox that lives only as long as a client's connection is never paused, since no
// client would come back for it.
void Pool::stop(const std::shared_ptr<Session>& session) {
  session->is_hurried = true;
  if (!config_.pause_on_stop || session->info().runs_one_command || session->is_held)
    return session->ask_to_end(drained(), *drain_deadline_);
  pausers_.try_emplace(session->info().id, [this, session] { pause_for_stop(*session); });
}

void Pool::pause_for_stop(Session& session) {
  const auto has_client = [](const auto& command) {
    return !command->facts().detached && !command->status().outcome;
  };
  const auto has_time = [this] {
    const std::lock_guard lock(mutex_);
    return Clock::now() < *drain_deadline_;
  };
  while (std::ranges::any_of(session.commands().list(), has_client) && has_time())
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  if (session.state() == Session::State::ending) return;
  const auto paused =
      checkpoints_.pause(session, {.ttl = config_.ceilings.default_ttl(), .resumed_by = config_.name});
  if (paused) return;
  tell_operator(
      fmt::format("{} is ended, since it cannot be paused: {}", session.info().id, paused.error().message));
  session.ask_to_end(drained());
}

void Pool::trim_own_logs() {
  std::unique_lock lock(mutex_);
  if (Clock::now() < next_log_trim_) return;
  next_log_trim_ = after(std::chrono::hours(1));
  lock.unlock();
  trim_ended_logs(host_.home, "", max_log_bytes);
}

void Pool::retire(const SessionInfo& info, const FinalReport& report) {
  LiveMark::clear(host_.home, info.id);
  if (!info.tenant.empty()) ledger_.account(info.tenant).governor.retire(info.id);
  const Delivery& delivery = report.delivery;
  metrics_.count_end(name_of(report.outcome.reason), name_of(delivery.outcome), Clock::now() - info.started);
  // After an expiry or a drain no client is there to hear where the work went.
  if (delivery.outcome >= Writeback::conflict || delivery.place == ChangesPlace::kept) {
    for (const auto& note : report.notes) tell_operator(fmt::format("{}: {}", info.id, note));
  }
  const std::lock_guard lock(mutex_);
  sessions_.erase(info.id);
  remember_end({info.id, info.name, info.tenant, info.log, report.outcome.reason, delivery});
}

// With the mutex held.
void Pool::remember_end(EndedSession ended) {
  if (std::ranges::count(ended_, ended.tenant, &EndedSession::tenant) == max_ended_sessions)
    ended_.erase(std::ranges::find(ended_, ended.tenant, &EndedSession::tenant));
  ended_.push_back(std::move(ended));
}

const Pool::EndedSession* Pool::find_ended(const std::string& id, const std::string& tenant) const {
  const auto gone = std::find_if(ended_.rbegin(), ended_.rend(),
                                 [&](const EndedSession& one) { return answers_to(one, id, tenant); });
  return gone == ended_.rend() ? nullptr : &*gone;
}

Result<std::shared_ptr<Session>> Pool::find(const std::string& id, const std::string& tenant) const {
  std::unique_lock lock(mutex_);
  const auto found = sessions_.find(id);
  if (found != sessions_.end() && answers_to(found->second->info(), id, tenant)) return found->second;
  for (const auto& [other, session] : sessions_) {
    if (answers_to(session->info(), id, tenant)) return session;
  }
  lock.unlock();
  if (checkpoints_.store(tenant).find(checkpoint::Kind::paused, id)) return refuse_as_paused(id);
  lock.lock();
  const EndedSession* gone = find_ended(id, tenant);
  if (gone == nullptr) return fail(ErrorKind::not_found, "there is no sandbox '{}'", id);
  const Delivery delivery = gone->delivery;
  if (delivery.place == ChangesPlace::on_server) {
    const EndedSession ended = *gone;
    lock.unlock();
    const bool waits = BlobStore(host_.home, ended.tenant).changes().find(ended.id).has_value();
    return with_hint(
        fail(ErrorKind::not_found, "the sandbox {} has ended (reason: {}, {})", id, name_of(ended.reason),
             waits ? fmt::format("write-back: {}", name_of(delivery.outcome))
                   : "and none of its changes is left to fetch"),
        waits ? how_to_fetch(ended.id) : "");
  }
  return with_hint(fail(ErrorKind::not_found, "the sandbox {} has ended (reason: {}, write-back: {})", id,
                        name_of(gone->reason), name_of(delivery.outcome)),
                   delivery.place == ChangesPlace::kept ? how_to_apply(delivery.folder) : "");
}

Result<Pool::KnownLog> Pool::log_of(const std::string& id, const std::string& tenant) const {
  const auto session = find(id, tenant);
  if (session) return KnownLog{(*session)->info().id, (*session)->info().log};
  if (const auto paused = checkpoints_.store(tenant).read(checkpoint::Kind::paused, id))
    return KnownLog{paused->sandbox, paused->log};
  if (const std::lock_guard lock(mutex_); const EndedSession* gone = find_ended(id, tenant))
    return KnownLog{gone->id, gone->log};
  // The client that fetches a sandbox's changes takes its log too, however long ago it ended.
  const auto waiting = BlobStore(host_.home, tenant).changes().find(id);
  if (!waiting) return Failure(session.error());
  // A client that shares this state folder has a log of the same sandbox there.
  for (const StoredLog& log : logs_of(host_.home, tenant)) {
    if (id_of_log(log.path) == waiting->sandbox) return KnownLog{waiting->sandbox, log.path};
  }
  return KnownLog{waiting->sandbox, find_default_log(host_.home, waiting->sandbox)};
}

std::vector<std::shared_ptr<Session>> Pool::sessions() const {
  std::vector<std::shared_ptr<Session>> all;
  const std::lock_guard lock(mutex_);
  all.reserve(sessions_.size());
  for (const auto& [id, session] : sessions_) all.push_back(session);
  std::ranges::sort(all, {}, [](const auto& session) { return session->info().started; });
  return all;
}

Gauges Pool::gauges() {
  const Admission::Load load = admission_.load();
  const std::size_t starting = starting_;
  const auto live = sessions();
  // The rest of the slots belong to VMs that are being torn down.
  const std::size_t leaving = load.sandboxes - std::min(load.sandboxes, starting + live.size());
  Gauges now{
      .sandboxes = {{"warm", warm_.size()},
                    {"queued", load.queued},
                    {"starting", starting},
                    {"running", 0},
                    {"idle", 0},
                    {"ending", leaving}},
      .secrets = checkpoints_.secrets_held(),
      .memory = load.memory,
      .percent_used = std::max({load.sandboxes * 100 / config_.capacity.sandboxes,
                                load.memory / std::max<std::uint64_t>(config_.capacity.memory / 100, 1),
                                ledger_.fullest_share_percent()}),
      .checkpoints = checkpoints_.store().list(checkpoint::Kind::checkpoint).size(),
      .checkpoint_bytes = checkpoints_.store().bytes_used()};
  now.sandboxes["paused"] = checkpoints_.store().list(checkpoint::Kind::paused).size();
  for (const auto& session : live) {
    ++now.sandboxes[name_of(session->state())];
    now.secrets += session->info().secrets;
    const std::uint64_t age_ms = age_of(session->info().copy_origin.state_since_ns).count();
    now.oldest_state_seconds = std::max(now.oldest_state_seconds, age_ms / 1000);
  }
  return now;
}

void Pool::drain(Deadline finish_by, int drained_event) {
  warm_.stop_refill();
  admission_.close([drained_event] { signal_event(drained_event); });
  if (config_.wait_on_stop && Clock::now() < finish_by) return;
  images_.stop();
  const std::lock_guard lock(mutex_);
  drain_deadline_ = finish_by;
  for (const auto& [id, session] : sessions_) stop(session);
}

void Pool::close() {
  // The thread that gave back the last slot may still hold Admission's mutex. Taking it waits for that.
  (void)admission_.load();
  pausers_.clear();
  warm_.close();
}

}  // namespace mayfly::pool

#include "sandbox/sandbox.h"

#include <sys/stat.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <nlohmann/json.hpp>

#include "lib/base/error_kind.h"
#include "lib/base/files.h"
#include "lib/base/random.h"
#include "lib/base/rest.h"
#include "lib/base/text.h"
#include "sandbox/checkpoint/restore.h"
#include "sandbox/checkpoint/saved_settings.h"
#include "sandbox/machine/scratch.h"
#include "sandbox/machine/vm_start.h"
#include "sandbox/session/command_table.h"

namespace mayfly {
namespace {

using namespace std::chrono_literals;
using agent::Kind;

constexpr auto claim_timeout = 2min;
constexpr auto stop_timeout = 10s;
constexpr auto adopt_timeout = 1min;

// How long the guest may take to hand over its changes.
Duration writeback_grace(const Limits& limits) { return 60s + Duration(60s) * limits.disk / GiB; }

// A resumed sandbox goes on with the log that it had.
Result<std::unique_ptr<BoundaryLog>> open_log(const Home& home, const Sandbox::Parts& parts) {
  const std::string& id = parts.vm.machine->id();
  if (!parts.spec.log.empty()) return BoundaryLog::open(parts.spec.log, id);
  const std::string path = TRY(default_log_path(home, id));
  auto log = TRY(BoundaryLog::open(
      parts.origin && parts.origin->record.sandbox == id ? parts.origin->record.log : path, id));
  if (!parts.spec.tenant.empty()) TRY(mark_log(home, parts.spec.tenant, log->path()));
  return log;
}

checkpoint::CopyOrigin copy_origin_of(const checkpoint::Checkpoint* origin, const Spec& spec) {
  if (origin == nullptr) return {};
  const checkpoint::Record& record = origin->record;
  if (checkpoint::starts_from_setup(spec)) return {"", record.id, record.state_since_ns};
  return {record.kind == checkpoint::Kind::paused ? record.parent : record.sandbox, record.id,
          record.state_since_ns};
}

Json describe(const PolicyChange& change, const std::vector<std::string>& lifted) {
  Json fields = Json::object();
  if (change.timeout) fields["timeout_ms"] = change.timeout->count();
  for (const auto& [key, texts] : {std::pair("allow_hosts", &change.rules.allow_hosts),
                                   {"allow_urls", &change.rules.allow_urls},
                                   {"deny_hosts", &change.rules.deny_hosts},
                                   {"lifted", &lifted}}) {
    if (!texts->empty()) fields[key] = *texts;
  }
  for (const auto& [name, value] : change.rules.secret_values) fields["secrets"].push_back(name);
  return fields;
}

Failure refuse_plain_secrets(const Spec& spec) {
  return with_hint(
      with_field(fail(ErrorKind::conflict,
                      "the sandbox holds the real value of {}, which saving it would write to disk",
                      variable_name(spec.plain_secrets[0])),
                 "allow_plain_secrets"),
      "use --secret in place of --secret-plain, or insist with --allow-plain-secrets");
}

}  // namespace

Result<std::vector<std::string>> check_enforceable(const Host& host, const Spec& spec) {
  if (spec.limits.has_part_of_a_cpu() && !host.limits_cpu) {
    const Error why = host.cgroup_parent
                          ? Error{"this cgroup has no cpu controller", "delegate it with Delegate=cpu"}
                          : host.cgroup_parent.error();
    return with_hint(fail("--cpus {} cannot be enforced: {}", spec.limits.cpus, why.message),
                     "ask for whole CPUs, or " + why.hint);
  }
  if (host.cgroup_parent) return std::vector<std::string>();
  return std::vector{fmt::format("warning: {}, so only the VM's own size bounds its CPU, memory and disk",
                                 host.cgroup_parent.error().message)};
}

Result<std::unique_ptr<Sandbox>> Sandbox::create(const Host& host, const rootfs::Image& image, Parts parts) {
  if (parts.egress) TRY(parts.egress->await_ready());
  // From here on only the proxy has these.
  for (SecretSpec& secret : parts.spec.egress.secrets) forget_value(secret);
  parts.spec.egress.proxy_state = {};

  const bool is_callers_log = !parts.spec.log.empty();
  const auto blame_log = [&]<typename T>(Result<T> result) {
    return is_callers_log ? blame("log", std::move(result)) : std::move(result);
  };
  auto ports = std::make_unique<Ports>();
  for (const PortSpec& port : parts.spec.ports) TRY(ports->publish(port));
  rootfs::Disk own_disk = TRY(image.disk.duplicate());
  rootfs::Image own_image{image.name, image.id, std::move(own_disk), image.config};
  auto log = TRY(blame_log(open_log(host.home, parts)));
  const std::vector<std::string> command = parts.command;
  auto sandbox = std::make_unique<Sandbox>(host, std::move(own_image), std::move(parts), std::move(log),
                                           std::move(ports));
  TRY(blame_log(sandbox->begin_log(host, image, command)));
  if (sandbox->saver_.base()) return sandbox;
  for (const auto& note : sandbox->mounts_->workspace().notes()) sandbox->notify_(note);
  return sandbox;
}

Sandbox::Sandbox(const Host& host, rootfs::Image image, Parts parts, std::unique_ptr<BoundaryLog> log,
                 std::unique_ptr<Ports> ports)
    : id_(parts.vm.machine->id()),
      spec_(std::move(parts.spec)),
      started_from_(std::move(parts.vm.started_from)),
      copy_origin_(copy_origin_of(parts.origin.get(), spec_)),
      is_kept_(parts.command.empty()),
      notify_(std::move(parts.notify)),
      defaults_(TaskDefaults::make(spec_, image.config, id_, parts.mounts->workspace().environment())),
      timeout_(spec_.limits.timeout),
      log_(std::move(log)),
      limit_hits_(spec_.limits, *log_, notify_),
      mounts_(std::move(parts.mounts)),
      network_(*parts.vm.machine, host.install, std::move(parts.egress), spec_.egress,
               parts.origin ? parts.origin->contents.trusted_roots : ""),
      disks_(*parts.vm.machine, host.home, spec_.limits, spec_.image, std::move(parts.vm.scratch)),
      saver_({spec_, *parts.vm.machine, *mounts_, disks_, network_, *log_, notify_, host.home},
             std::move(image),
             parts.origin ? checkpoint::LayerChain(parts.origin)
                          : checkpoint::LayerChain(std::move(parts.vm.origin))),
      machine_(std::move(parts.vm.machine)),
      claim_channel_(std::move(parts.vm.channel)),
      ports_(std::move(ports)) {}

Result<> Sandbox::begin_log(const Host& host, const rootfs::Image& image,
                            const std::vector<std::string>& command) {
  record_start(*log_, {spec_, host, image, command, started_from_, network_.egress(),
                       mounts_->workspace().confinement(), copy_origin_});
  network_.log_to(*log_);
  mounts_->begin_log(*log_, spec_.log.empty() && parent_path(log_->path()) == logs_folder(host.home));
  return log_->status();
}

Result<> Sandbox::claim(const Host& host, bool warns_of_room) {
  Fd channel = std::move(claim_channel_);
  const Limits& limits = spec_.limits;
  const auto origin = saver_.base();
  const bool takes_updates = is_kept_ || spec_.workspace.live;
  if (spec_.workspace.live && saver_.agent_protocol() < agent::SomeChangesRequest::first_version) {
    return with_field(fail(ErrorKind::invalid, "a sandbox that Mayfly 0.2.0 saved cannot have live mounts"),
                      "live");
  }
  agent::Claim claim{.version = saver_.agent_protocol(),
                     .seed = random_bytes(32),
                     .host_name = id_,
                     .user = defaults_.user,
                     .max_pids = limits.pids};
  // The warning has the server's totals, which are no tenant's business.
  if (const auto warning = TRY(disks_.promise_room()); warning && warns_of_room && spec_.tenant.empty())
    notify_(*warning);
  TRY(disks_.attach_scratch(
      origin ? TRY(checkpoint::attach_scratch_disk(*origin, *machine_, host.home, limits.disk)) : Fd()));
  for (const MountDisk& disk : mounts_->disks()) {
    const std::size_t slot = claim.mounts.size();
    TRY(machine_->fill_mount_drive(slot, disk.file.get(), mounts_->reads().marks(slot)));
    claim.mounts.push_back({disk.guest_path, disk.writable, disk.single_file, takes_updates});
  }
  claim.network = TRY(network_.attach());
  const auto blame_origin = [&](const Error& error) {
    return checkpoint::unusable(*origin, in_context("the saved guest does not answer", error).value());
  };
  if (origin) {
    TRY(machine_->resume());
    auto reached =
        network_.renew(claim.network, origin->contents).and_then([&] { return reach_agent(*machine_); });
    if (!reached) return blame_origin(reached.error());
    channel = *std::move(reached);
  }
  TRY(clock_sync_.start(*machine_));
  claim.clock_ns = unix_time_ns();
  if (auto claimed =
          network_.announce(channel.get(), origin ? Kind::renew : Kind::claim, agent::encode(claim));
      !claimed) {
    // Only the guest can tell that its image has no such user. The image's own user is not the caller's
    // fault.
    if (spec_.user.empty()) claimed.error().kind = ErrorKind::internal;
    if (claimed.error().kind == ErrorKind::no_such_user) claimed.error().field = "user";
    const Failure failure = machine_->explain(claimed.error());
    return origin ? blame_origin(failure.value()) : failure;
  }
  // The task's limits are set only after the claim, so that a small share of a CPU does not slow the start.
  const std::uint64_t disk_in_memory = scratch_is_in_memory(host.home) ? limits.disk : 0;
  TRY(machine_->set_limits({limits.cpus, host_memory_for(Shape::of(spec_)) + disk_in_memory}));
  TRY(disks_.apply_rate());
  if (limits.net_rate) TRY(machine_->limit_net_rate(limits.net_rate));

  TRY(mounts_->open({std::bind_front(&Sandbox::open_request, this), [this] { return stream_deadline(); },
                     [this] { return check_disks(); }},
                    takes_updates));
  // No task has run yet. For one that is not root, the agent has rewritten git's indexes.
  if (!origin) mounts_->reads().record(false);
  claimed_ = true;
  claimed_at_ = Clock::now();
  deadline_ = claimed_at_ + limits.timeout;
  TRY(watchdog_.emplace(*machine_, std::move(channel)).set_deadline(deadline_));
  if (spec_.workspace.live && !mounts_->is_sent()) {
    // A round fails only while the sandbox is paused or ending.
    sync_timer_ = std::jthread([this](const std::stop_token& stop) {
      run_rounds(stop, [this] { (void)catch_up(Occasion::timer); });
    });
  }
  if (spec_.sync_every) sync_timer_ = std::jthread(std::bind_front(&Sandbox::sync_on_a_timer, this));
  for (const PortSpec& port : ports_->list()) {
    if (std::ranges::count(spec_.ports, port.host_port, &PortSpec::host_port) == 0)
      notify_(fmt::format("port {} is published at {}", port.guest_port, port.host_side()));
  }
  ports_->open(*log_, [this](std::uint16_t port) { return ask_agent(Kind::connect, agent::encode(port)); });
  return {};
}

void Sandbox::hold_to(const HostShare& share) {
  // A change that failed, as while the VMM is saving the guest, is tried again at the next call.
  if (share.cpu_weight != share_.cpu_weight && machine_->set_cpu_weight(share.cpu_weight))
    share_.cpu_weight = share.cpu_weight;
  if (share.write_rate != share_.write_rate && disks_.cap_writes(share.write_rate))
    share_.write_rate = share.write_rate;
  if (share.stalls_network != share_.stalls_network &&
      machine_->limit_net_rate(share.stalls_network ? HostShare::stalled_rate : spec_.limits.net_rate))
    share_.stalls_network = share.stalls_network;
}

Result<std::unique_ptr<AgentChannel>> Sandbox::ask_agent(Kind kind, std::string_view payload) {
  TRY(log_->status());
  return std::make_unique<AgentChannel>(TRY(open_request(kind, payload, after(claim_timeout))), expiry());
}

Failure Sandbox::explain(const Error& symptom) {
  return mounts_->is_paused() ? refuse_as_paused(id_) : machine_->explain(symptom);
}

Result<Fd> Sandbox::open_request(Kind kind, std::string_view payload, Deadline deadline) {
  Fd channel = TRY(machine_->connect_to_agent(deadline));
  TRY(agent::send_frame(channel.get(), kind, payload, deadline));
  return channel;
}

Result<std::shared_ptr<Execution>> Sandbox::start(const ExecRequest& request) {
  TRY(log_->status());
  TRY(check_disks());
  TRY(catch_up(Occasion::before_command));
  mounts_->note_activity();
  auto [placeholders, has_own_roots] = network_.environment();
  agent::Exec exec = defaults_.exec_for(request, std::move(placeholders), has_own_roots);
  const std::string id = command_id_in(id_, random_hex(12));
  if (request.keep_children) exec.id = id;

  auto channel = machine_->connect_to_agent(std::min(deadline(), after(claim_timeout)) + stop_timeout);
  if (!channel) return explain(channel.error());
  TRY(record_exec_start(*log_, {id, exec.argv, exec.user.empty() ? defaults_.user : exec.user, exec.directory,
                                request.env, request.detached, request.context}));
  // This is only the command's own deadline. The sandbox's may move, so wait() watches that.
  const Deadline deadline = request.timeout ? after(*request.timeout) : no_deadline;
  auto execution = Execution::start(std::move(*channel), Kind::exec, exec, deadline, id);
  if (!execution) record_exec(*log_, {id, exec.argv});
  return execution;
}

Result<bool> Sandbox::catch_up(Occasion occasion) {
  if (!spec_.workspace.live) return true;
  const RoundReport report = TRY(mounts_->catch_up(occasion));
  for (const auto& note : report.notes) notify_(note);
  return !report.is_lost;
}

Result<Outcome> Sandbox::wait(Execution& execution, const OutputSink& sink) {
  bool over_cap = false;
  ExecFacts facts{execution.id(), execution.command()};
  const auto capped = [&](Stream stream, std::string_view bytes, const WaitLimit& limit) -> Result<> {
    const std::string_view admitted = bytes.substr(0, limit_hits_.admit_output(bytes.size()));
    (stream == Stream::output   ? facts.output
     : stream == Stream::errors ? facts.errors
                                : facts.results)
        .add(admitted);
    TRY(sink(stream, admitted, limit));
    over_cap = admitted.size() < bytes.size();
    if (over_cap) return fail("too much output");
    return {};
  };
  const std::stop_callback on_expiry(expiry(), [&] { execution.expire(); });
  Execution::LookupHandler on_lookup;
  // A copy's agent still watches for lookups if its first ancestor had no network.
  if (!spec_.egress.has_network() || !copy_origin_.checkpoint.empty())
    on_lookup = [&](const agent::Lookup& lookup) { network_.record_lookup(lookup); };
  auto outcome = execution.wait(
      capped, [&](agent::Limit limit) { limit_hits_.guest_hit(limit); }, on_lookup);
  if (mounts_->is_paused() && (!outcome || outcome->reason == Reason::cancelled)) {
    // It goes on when the sandbox is resumed, so its end is not logged now.
    if (execution.is_detached()) return Outcome{Reason::paused};
    outcome = Outcome{Reason::paused, 128 + SIGKILL,
                      "the sandbox was paused, which ends every command that is not detached"};
  }
  if (!outcome) outcome = machine_->explain(outcome.error());
  if (const auto sound = check_disks(); !sound) outcome = Failure(sound.error());
  if (over_cap) {
    limit_hits_.note_too_much_output();
    if (outcome) outcome->reason = Reason::signal;
  }
  if (outcome && outcome->reason == Reason::timeout && execution.deadline() < deadline())
    record_limit(*log_, "timeout", "host");
  if (outcome) facts.exit_code = outcome->exit_code;
  facts.duration = since(execution.started());
  facts.input = execution.input();
  mounts_->reads().record();
  execution.record = record_exec(*log_, facts);
  // A sandbox that is ending, or that has only this command, writes back at its end.
  const bool goes_on = is_kept_ && outcome && !mounts_->is_paused() && Clock::now() < deadline();
  if (goes_on && spec_.workspace.live) {
    const auto came_back = catch_up(Occasion::after_command);
    if (!came_back) notify_("the command's changes may not have come back: " + came_back.error().message);
    if (came_back != true) outcome->exit_code = failure_status;
  }
  return outcome;
}

Result<std::shared_ptr<Execution>> Sandbox::adopt(const checkpoint::SavedCommand& command,
                                                  const std::string& id) {
  TRY(record_exec_start(*log_, {id, command.command, command.user, command.workdir, {}, true, ""}));
  const Deadline deadline = command.time_left_ms ? after(Duration(*command.time_left_ms)) : no_deadline;
  return Execution::adopt(TRY(open_request(agent::Kind::adopt, command.id, after(adopt_timeout))), id,
                          command.command, command.pid, deadline);
}

Result<> Sandbox::update(const PolicyChange& change) {
  const std::lock_guard lock(update_mutex_);
  const EgressSpec before = network_.rules();
  const EgressSpec rules = TRY(change.rules.applied_to(before));
  const auto lifted = rules::lifted_denials(before, rules);
  TRY(log_->record_ahead(LogEvent::policy, dump_json(describe(change, lifted))));
  if (change.timeout) {
    const Deadline deadline = after(*change.timeout);
    TRY(watchdog_->set_deadline(deadline));
    deadline_ = deadline;
    timeout_ = *change.timeout;
  }
  if (change.rules.empty()) return {};
  for (const auto& denial : lifted)
    notify_(fmt::format("this update lifts --deny-host {}", shell_quote(denial)));
  const auto known = warnings_about(before);
  for (const auto& warning : warnings_about(rules)) {
    if (std::ranges::count(known, warning) == 0) notify_(warning);
  }
  auto changed = network_.change_rules(rules);
  if (!changed) log_->record(LogEvent::policy, {{"error", changed.error().message}});
  return changed;
}

checkpoint::Record Sandbox::make_record(const checkpoint::SaveRequest& request) {
  Spec now = spec_;
  now.egress = network_.rules();
  now.ports = ports_->list();
  const bool is_pause = request.kind == checkpoint::Kind::paused;
  now.limits.timeout =
      is_pause ? std::max(std::chrono::ceil<Duration>(deadline() - Clock::now()), Duration(1)) : timeout_;
  const std::int64_t created = unix_time_ns();
  return {.kind = request.kind,
          .id = random_hex(8),
          .name = is_pause ? spec_.name : request.name,
          .sandbox = id_,
          .tenant = spec_.tenant,
          .created_ns = created,
          .expires_ns = created + std::chrono::nanoseconds(request.ttl).count(),
          .state_since_ns = copy_origin_.state_since_ns,
          .policy = checkpoint::policy_of(now, request.kind),
          .started_ns = created - std::chrono::nanoseconds(Clock::now() - started_).count(),
          .log = log_path(),
          .parent = copy_origin_.parent,
          .resumed_by = request.resumed_by};
}

Result<checkpoint::Saved> Sandbox::save(const checkpoint::Store& store,
                                        const checkpoint::SaveRequest& request,
                                        const checkpoint::ListCommands& list_commands) {
  if (!spec_.plain_secrets.empty() && !request.allows_plain_secrets) return refuse_plain_secrets(spec_);
  const std::lock_guard lock(update_mutex_);
  // Nothing may change in the guest between a pause's write-back and the VM's end.
  const Mounts::Lock no_other_change =
      request.kind == checkpoint::Kind::paused ? TRY(mounts_->lock()) : Mounts::Lock();
  if (mounts_->is_paused()) return refuse_as_paused(id_);
  TRY(log_->status());
  return saver_.save(store, make_record(request), list_commands);
}

// While tasks may run the disk keeps its rate, so the changes may take as long as the sandbox lasts.
Deadline Sandbox::stream_deadline() const {
  return std::max(after(writeback_grace(spec_.limits)), disks_.is_slowed() ? deadline_.load() : Deadline());
}

// What stands in the way of one write-back is likely to do so again, so only new lines are passed on.
void Sandbox::sync_on_a_timer(const std::stop_token& stop) {
  std::vector<std::string> said;
  while (rest(stop, *spec_.sync_every)) {
    const auto synced = mounts_->sync();
    if (!synced) continue;  // it is paused
    const WritebackReport& report = synced->report;
    for (const auto& note : report.notes) {
      if (std::ranges::count(said, note) == 0) notify_(note);
    }
    said = report.notes;
  }
}

}  // namespace mayfly

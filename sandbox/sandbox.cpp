#include "sandbox/sandbox.h"

#include <sys/stat.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/blame.h"
#include "base/files.h"
#include "base/random.h"
#include "sandbox/checkpoint/restore.h"
#include "sandbox/command_table.h"
#include "sandbox/scratch.h"
#include "sandbox/task_request.h"

namespace mayfly {
namespace {

using namespace std::chrono_literals;
using agent::Kind;

constexpr auto claim_timeout = 2min;
constexpr auto stop_timeout = 10s;

// How long the guest may take to hand over its changes.
Duration writeback_grace(const Limits& limits) { return 60s + Duration(60s) * limits.disk / GiB; }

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
  auto sandbox = std::make_unique<Sandbox>();
  Sandbox& self = *sandbox;
  self.machine_ = std::move(parts.vm.machine);
  self.id_ = self.machine_->id();
  self.spec_ = std::move(parts.spec);
  self.started_from_ = std::move(parts.vm.started_from);
  self.notify_ = std::move(parts.notify);
  self.mounts_ = std::move(parts.mounts);
  self.timeout_ = self.spec_.limits.timeout;
  self.is_kept_ = parts.command.empty();
  self.home_ = host.home;
  self.install_ = host.install;
  self.started_ = Clock::now();
  self.image_ = {image.name, image.id, TRY(image.disk.duplicate()), image.config};
  self.lineage_ = checkpoint::Lineage(std::move(parts.vm.origin));
  if (parts.origin) self.descend_from(parts.origin);
  const Spec& spec = self.spec_;
  self.workdir_ = !spec.workdir.empty() ? spec.workdir : image.config.working_dir;
  self.user_ = !spec.user.empty() ? spec.user : image.config.user;
  self.claim_channel_ = std::move(parts.vm.channel);
  self.scratch_ = std::move(parts.vm.scratch);
  self.image_env_ = base_environment(image.config);
  self.egress_ = std::move(parts.egress);
  if (self.egress_) TRY(self.egress_->await_ready());
  for (SecretSpec& secret : self.spec_.egress.secrets) {
    ::explicit_bzero(secret.value.data(), secret.value.capacity());
    secret.value.clear();
  }

  self.spec_.egress.heritage = {};
  self.egress_rules_ = spec.egress;
  for (const PortSpec& port : spec.ports) TRY(self.ports_.publish(port));
  const auto logged = self.begin_log(host, image, parts.command);
  TRY(spec.log.empty() ? logged : blame("log", logged));
  if (parts.origin) return sandbox;
  for (const auto& note : self.mounts_->workspace().notes()) self.notify_(note);
  return sandbox;
}

Result<> Sandbox::begin_log(const Host& host, const rootfs::Image& image,
                            const std::vector<std::string>& command) {
  const auto origin = lineage_.base();
  std::string path = spec_.log;
  if (path.empty()) path = TRY(default_log_path(host.home, id_));
  if (spec_.log.empty() && origin && origin->record.sandbox == id_) path = origin->record.log;
  log_ = TRY(BoundaryLog::open(path, id_));
  record_start(*log_, {spec_, host, image, command, started_from_, egress_.get(),
                       mounts_->workspace().confinement(), descent_});
  if (egress_) egress_->log_to(*log_);
  mounts_->log_inputs(*log_, spec_.log.empty() && parent_path(path) == logs_folder(host.home));
  return log_->status();
}

Result<> Sandbox::claim(const Host& host) {
  Fd channel = std::move(claim_channel_);
  const Limits& limits = spec_.limits;
  const auto origin = lineage_.base();
  agent::Claim claim{.version = agent_protocol_,
                     .seed = random_bytes(32),
                     .host_name = id_,
                     .user = user_,
                     .max_pids = limits.pids};
  disk_promise_ = TRY(DiskPromise::make(host.home, limits.disk));
  if (const auto warning = TRY(disk_promise_->warning())) notify_(*warning);
  if (origin) scratch_ = TRY(checkpoint::attach_scratch_disk(*origin, *machine_, host.home, limits.disk));
  if (!scratch_) {
    scratch_ = TRY(make_scratch_disk(host.home, limits.disk));
    TRY(machine_->fill_drive("scratch", scratch_.get()));
  }
  for (const MountDisk& disk : mounts_->disks()) {
    TRY(machine_->fill_drive(fmt::format("mount{}", claim.mounts.size()), disk.file.get()));
    claim.mounts.push_back({disk.guest_path, disk.writable, disk.single_file, is_kept_});
  }
  if (egress_) TRY(machine_->attach_tap(egress_->tap()));
  if (egress_) claim.network = offer_network();
  own_env_ = {"HOSTNAME=" + id_};
  for (const auto& layer : {mounts_->workspace().environment(), spec_.env, spec_.plain_secrets}) {
    for (const auto& entry : layer) set_variable(own_env_, entry);
  }
  if (origin) channel = TRY(wake(claim.network));
  TRY(clock_sync_.start(*machine_));
  claim.clock_ns = unix_time_ns();
  if (auto claimed =
          announce_network(channel.get(), origin ? Kind::renew : Kind::claim, agent::encode(claim));
      !claimed) {
    // Only the guest can tell that its image has no such user. The image's own user is not the caller's
    // fault.
    if (spec_.user.empty()) claimed.error().kind = ErrorKind::internal;
    if (claimed.error().kind == ErrorKind::no_such_user) claimed.error().field = "user";
    return machine_->explain(claimed.error());
  }
  // The task's limits are set only after the claim, so that a small share of a CPU does not slow the start.
  const std::uint64_t disk_in_memory = scratch_is_in_memory(host.home) ? limits.disk : 0;
  TRY(machine_->set_limits({limits.cpus, host_memory_for(Shape::of(spec_)) + disk_in_memory}));
  if (limits.disk_rate) TRY(machine_->limit_disk_rate(limits.disk_rate));
  if (limits.net_rate) TRY(machine_->limit_net_rate(limits.net_rate));
  disk_is_slowed_ = limits.disk_rate.has_value();
  TRY(mounts_->open({std::bind_front(&Sandbox::open_request, this), [this] { return stream_deadline(); },
                     [this] { return check_disks(); }},
                    *log_, is_kept_));
  claimed_ = true;
  claimed_at_ = Clock::now();
  deadline_ = claimed_at_ + limits.timeout;
  TRY(watchdog_.emplace(*machine_, std::move(channel)).set_deadline(deadline_));
  if (spec_.sync_every) sync_timer_ = std::jthread(std::bind_front(&Sandbox::sync_on_a_timer, this));
  for (const PortSpec& port : ports_.list()) {
    if (std::ranges::count(spec_.ports, port.host_port, &PortSpec::host_port) == 0)
      notify_(fmt::format("port {} is published at {}", port.guest_port, port.host_side()));
  }
  ports_.open(*log_, [this](std::uint16_t port) { return ask_agent(Kind::connect, agent::encode(port)); });
  return {};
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
  mounts_->note_activity();
  agent::Exec exec{.argv = request.argv,
                   .directory = !request.workdir.empty() ? request.workdir
                                : workdir_.empty()       ? "/"
                                                         : workdir_,
                   .input = request.input,
                   .terminal = request.terminal.has_value(),
                   .window = request.terminal.value_or(agent::WindowSize{}),
                   .keep_children = request.keep_children};
  const std::string id = command_id_in(id_, random_hex(12));
  if (request.keep_children) exec.id = id;
  exec.user = request.user;
  exec.detached = request.detached;
  exec.awaits_reader = request.awaits_reader;
  if (!request.context.empty()) exec.cell = {request.context, request.env};

  std::vector<std::string> network_env;
  std::unique_lock lock(network_mutex_);
  const bool has_own_roots = !trusted_roots_.empty();
  if (egress_) network_env = egress_->guest().environment;
  lock.unlock();
  if (has_own_roots) std::ranges::move(trust_environment(), std::back_inserter(network_env));
  if (exec.terminal) exec.env = {"TERM=xterm"};
  for (const auto& layer :
       {image_env_, network_env, own_env_, exec.cell ? std::vector<std::string>() : request.env}) {
    for (const auto& entry : layer) set_variable(exec.env, entry);
  }
  if (has_own_roots) add_java_trust(exec.env);

  auto channel = machine_->connect_to_agent(std::min(deadline(), after(claim_timeout)) + stop_timeout);
  if (!channel) return explain(channel.error());
  TRY(record_exec_start(*log_, {id, exec.argv, exec.user.empty() ? user_ : exec.user, exec.directory,
                                request.env, request.detached, request.context}));
  // The sandbox's own deadline may move, so wait() brings that one.
  const Deadline deadline = request.timeout ? after(*request.timeout) : no_deadline;
  auto execution = Execution::start(std::move(*channel), Kind::exec, exec, deadline, id);
  if (!execution) record_exec(*log_, {id, exec.argv});
  return execution;
}

void Sandbox::hit(const std::string& limit, std::string_view reported_by, const std::string& line) {
  if (const std::lock_guard lock(hits_mutex_); !hits_.insert(limit).second) return;
  record_limit(*log_, limit, reported_by);
  notify_(line);
}

void Sandbox::guest_hit(agent::Limit limit) {
  const Limits& limits = spec_.limits;
  if (limit == agent::Limit::memory) {
    hit("memory", "guest",
        fmt::format("the task ran out of memory ({}) and a process was killed; raise --memory",
                    format_size(limits.memory)));
  } else if (limit == agent::Limit::disk) {
    hit("disk", "guest",
        fmt::format("the task filled its disk ({}); raise --disk", format_size(limits.disk)));
  } else if (limit == agent::Limit::inodes) {
    hit("disk", "guest",
        fmt::format("the task ran out of inodes: its disk ({}) holds no more files; raise --disk",
                    format_size(limits.disk)));
  } else {
    hit("pids", "guest",
        fmt::format("the task reached its limit of {} processes; raise --pids", limits.pids));
  }
}

std::size_t Sandbox::admit_output(std::size_t size) {
  const std::uint64_t cap = spec_.limits.output.value_or(UINT64_MAX);
  const std::uint64_t room = cap - std::min(cap, output_bytes_.fetch_add(size));
  return std::min<std::uint64_t>(size, room);
}

void Sandbox::note_too_much_output() {
  hit("output", "host",
      fmt::format("the task wrote over {} and was killed; raise --max-output",
                  format_size(*spec_.limits.output)));
}

Result<Outcome> Sandbox::wait(Execution& execution, const OutputSink& sink) {
  bool over_cap = false;
  ExecFacts facts{execution.id(), execution.command()};
  const auto capped = [&](Stream stream, std::string_view bytes, const WaitLimit& limit) -> Result<> {
    const std::string_view admitted = bytes.substr(0, admit_output(bytes.size()));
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
  // A copy's agent still watches for lookups if the first of its line had no network.
  if (!spec_.egress.has_network() || !descent_.checkpoint.empty())
    on_lookup = [&](const agent::Lookup& lookup) { guest_lookups_.record(*log_, lookup.name, lookup.type); };
  auto outcome = execution.wait(
      capped, [&](agent::Limit limit) { guest_hit(limit); }, on_lookup);
  if (mounts_->is_paused() && (!outcome || outcome->reason == Reason::cancelled)) {
    // It goes on when the sandbox is resumed, so its end is not logged now.
    if (execution.is_detached()) return Outcome{Reason::paused};
    outcome = Outcome{Reason::paused, 128 + SIGKILL,
                      "the sandbox was paused, which ends every command that is not detached"};
  }
  if (!outcome) outcome = machine_->explain(outcome.error());
  if (const auto sound = check_disks(); !sound) outcome = Failure(sound.error());
  if (over_cap) {
    note_too_much_output();
    if (outcome) outcome->reason = Reason::signal;
  }
  if (outcome && outcome->reason == Reason::timeout && execution.deadline() < deadline())
    record_limit(*log_, "timeout", "host");
  if (outcome) facts.exit_code = outcome->exit_code;
  facts.duration = since(execution.started());
  facts.input = execution.input();
  record_exec(*log_, facts);
  return outcome;
}

// While tasks may run the disk keeps its rate, so the changes may take as long as the sandbox lasts.
Deadline Sandbox::stream_deadline() const {
  return std::max(after(writeback_grace(spec_.limits)), disk_is_slowed_ ? deadline_.load() : Deadline());
}

// What stands in the way of one write-back is likely to do so again, so only new lines are passed on.
void Sandbox::sync_on_a_timer(const std::stop_token& stop) {
  std::mutex mutex;
  std::condition_variable_any timer;
  std::vector<std::string> said;
  for (std::unique_lock lock(mutex);
       !timer.wait_for(lock, stop, *spec_.sync_every, [&] { return stop.stop_requested(); });) {
    const auto synced = mounts_->sync();
    if (!synced) continue;  // it is paused
    const WritebackReport& report = synced->report;
    for (const auto& note : report.notes) {
      if (std::ranges::count(said, note) == 0) notify_(note);
    }
    said = report.notes;
  }
}

Result<> Sandbox::check_disks() {
  // The host's kernel may fail a buffered write long after it accepted it. This call collects such an error
  // without starting any writes. The kernel reports each error only once, so it is remembered.
  if (scratch_ && ::sync_file_range(scratch_.get(), 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE) != 0 &&
      errno != ENOSYS)
    scratch_errnum_ = errno;
  auto failure = machine_->failed_drive();
  if (!failure && scratch_errnum_ != 0) failure = {"scratch", scratch_errnum_};
  if (!failure) return {};
  const bool is_scratch = failure->drive == "scratch";
  const std::string place = is_scratch                  ? "the guest's disk in " + home_.run
                            : failure->drive == "image" ? "the image " + spec_.image
                                                        : "a packed mount in " + home_.cache;
  return with_hint(
      make_failure(failure->errnum, "the host's disk failed under {}", fmt::make_format_args(place)),
      is_scratch ? "free some space there, or set MAYFLY_RUN_DIR to another disk" : "");
}

}  // namespace mayfly

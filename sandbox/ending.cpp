// The part of Sandbox that ends it. Every end takes the same steps: the tasks stop, the changes are made
// safe, and only then is the VM destroyed.
#include <poll.h>
#include <sys/stat.h>

#include <nlohmann/json.hpp>

#include "lib/base/failpoint.h"
#include "lib/base/text.h"
#include "sandbox/sandbox.h"

namespace mayfly {
namespace {

using namespace std::chrono_literals;
using agent::Kind;

constexpr auto stop_timeout = 10s;
constexpr auto request_timeout = 2min;
constexpr auto longest_retry_interval = 30s;

}  // namespace

// A guest that will not stop its tasks still has its changes asked for, within the same grace.
void Sandbox::stop_tasks() {
  const Deadline deadline = after(stop_timeout);
  if (const auto channel = machine_->connect_to_agent(deadline)) {
    (void)agent::ask(channel->get(), Kind::stop_tasks, {}, deadline);
  }
}

Result<Fd> Sandbox::open_root_stream() {
  disks_.lift_rate();
  return open_request(Kind::root, {}, after(request_timeout));
}

Result<Mounts::Synced> Sandbox::stop_and_sync(const workspace::StreamRequest& request) {
  const auto fast = disks_.lift_rate_for_now();
  stop_tasks();
  Mounts::Synced synced = TRY(mounts_->sync(request, true));
  if (synced.report.obstacle != Obstacle::none) return synced.report.refuse_to_end(id_);
  return synced;
}

Result<> Sandbox::secure_changes() {
  const auto fast = disks_.lift_rate_for_now();
  if (!mounts_->is_settled()) stop_tasks();
  const WritebackReport report = mounts_->secure();
  // A VM that has died has nothing more to give.
  if (report.obstacle != Obstacle::none && !wait_for(machine_->exit_event(), POLLIN, after(100ms))) {
    mounts_->go_on();
    return report.refuse_to_end(id_);
  }
  for (const auto& note : report.notes) notify_(note);
  return {};
}

// For an end that cannot be refused. If not even the reserve makes room, the VM stands still until there is
// some.
WritebackReport Sandbox::secure_at_any_cost(const Ending& ending) {
  if (ending.is_abandoned()) return mounts_->abandon();
  if (!mounts_->may_have_work() || mounts_->is_settled()) return mounts_->secure();
  const auto fast = disks_.lift_rate_for_now();
  stop_tasks();
  mounts_->give_up_reserve();
  WritebackReport report = mounts_->secure();
  if (report.obstacle == Obstacle::interruption) report = mounts_->secure();
  if (report.obstacle == Obstacle::no_room)
    notify_("waiting for room for the task's changes: " + join(report.notes, "; "));
  const auto began = Clock::now();
  for (bool waits = true; waits && report.obstacle == Obstacle::no_room;) {
    (void)machine_->pause();
    const Deadline retry = after(std::clamp<Duration>(since(began) / 10, 1s, longest_retry_interval));
    while (waits && Clock::now() < retry)
      waits = ending.waits_for_room(since(began)) && !wait_for(machine_->exit_event(), POLLIN, after(250ms));
    (void)machine_->resume();
    report = mounts_->secure(!waits);
  }
  return report.obstacle != Obstacle::none && ending.is_abandoned() ? mounts_->abandon() : report;
}

FinalReport Sandbox::finish(const Result<Outcome>& outcome, const Ending& ending) {
  EndFacts facts{.outcome = outcome.value_or(Outcome{Reason::error, failure_status})};
  if (!outcome) facts.error = outcome.error().message;
  facts.name = spec_.name;
  facts.labels = spec_.labels;
  const Limits& limits = spec_.limits;
  // In a kept sandbox, each command that was running reports its own timeout.
  if (facts.outcome.reason == Reason::timeout && is_kept_) {
    record_limit(*log_, "timeout", "host");
  } else if (facts.outcome.reason == Reason::timeout) {
    limit_hits_.hit(
        "timeout", "host",
        fmt::format("the task ran out of time ({}); raise --timeout", format_duration(lifetime())));
  }
  facts.host = machine_->usage();
  if (limits.has_part_of_a_cpu() && facts.host.throttled) {
    limit_hits_.hit("cpu", "host", fmt::format("the task was slowed to {} CPUs; raise --cpus", limits.cpus));
  }

  ports_->close();
  // The network goes first: a guest that is out of time gets the grace for write-back and nothing else.
  const Egress::Summary network = network_.finish();
  for (const auto& note : network.notes) notify_(note);
  if (facts.error.empty()) facts.error = network.failure;
  sync_timer_ = {};
  if (claimed_) {
    const WritebackReport secured = mounts_->is_paused() ? mounts_->secure() : secure_at_any_cost(ending);
    for (const auto& note : secured.notes) notify_(note);
    for (const auto& note : mounts_->name_left_behind()) notify_(note);
    facts.delivery = secured;
  }
  (void)failpoint(owner_step);
  const Result<> disks_held = check_disks();
  if (!disks_held && outcome) {
    notify_(disks_held.error().message);
    facts.outcome = {Reason::error, failure_status};
    facts.error = disks_held.error().message;
  }
  facts.disk_bytes = disks_.used_bytes();
  if (!ending.leaves_vm) machine_->kill();
  disks_.release();
  // Nothing that the guest reads from now on can leave it.
  mounts_->reads().record();

  if (facts.delivery.outcome >= Writeback::conflict) facts.outcome.exit_code = failure_status;
  facts.output_bytes = limit_hits_.admitted_output();
  facts.lifetime = since(started_);
  FinalReport report{facts.outcome, facts.delivery, record_end(*log_, facts)};
  if (!outcome) report.error = outcome.error();
  if (const auto logged = log_->status(); !logged) {
    notify_(logged.error().message);
    report.outcome.exit_code = failure_status;
    Json record = parse_json(report.record).value_or(Json::object());
    record.update({{"exit_code", failure_status}, {"log_error", logged.error().message}});
    report.record = dump_json(record) + "\n";
  }
  return report;
}

}  // namespace mayfly

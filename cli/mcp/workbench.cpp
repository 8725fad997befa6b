#include "cli/mcp/workbench.h"

#include <nlohmann/json.hpp>

#include "cli/log/reader.h"
#include "cli/remote/body.h"
#include "cli/remote/deadline_warning.h"
#include "cli/remote/new_sandbox.h"
#include "cli/streams.h"
#include "lib/api/answers.h"
#include "lib/api/requests.h"
#include "lib/base/error_kind.h"
#include "lib/policy/settings.h"

namespace mayfly::cli {

Workbench::Workbench(const PoolClient& pool, const RunPlan& plan, std::optional<Duration> idle_time)
    : pool_(pool),
      plan_(plan),
      has_timeout_(std::ranges::count(plan.assignments, &setting_for("timeout"), &Assignment::setting) > 0),
      idle_time_(idle_time || has_timeout_ ? idle_time : default_idle_time) {}

Result<std::string> Workbench::sandbox(Words& notes, const WaitLimit& limit) {
  if (hold_) {
    const auto known = api::read<api::SandboxInfo>(pool_.call(api::inspect_sandbox(id_), "", limit));
    if (!known && reached_wait_limit(known.error())) return Failure(known.error());
    if (known && known->state != "ending") {
      TRY(catch_up(notes));
      return id_;
    }
    has_ended_ = true;
  }
  TRY(close(notes));
  TRY(create(notes, limit));
  if (std::exchange(has_ended_, false)) {
    notes.emplace_back(
        "the last sandbox has ended, so this is a new one: processes, Python's variables, and files outside "
        "writable mounts, are gone");
  }
  return id_;
}

Result<> Workbench::create(Words& notes, const WaitLimit& limit) {
  Json body = TRY(settings_body(plan_));
  // This server ends an idle sandbox itself, even one in which the agent has left a command running.
  body.erase("idle_timeout");
  Spec spec = plan_.spec;
  // A --changes-to folder holds one sandbox's changes, so later sandboxes get FOLDER-2, FOLDER-3 and so on.
  if (std::string folder = field_text(body, "changes_to"); made_ > 0 && !folder.empty()) {
    while (folder.ends_with('/')) folder.pop_back();
    body["changes_to"] = spec.workspace.changes_to = fmt::format("{}-{}", folder, made_ + 1);
  }
  NewSandbox started = TRY(request_sandbox(pool_, {std::move(spec), std::move(body), true, limit}));
  const auto created = TRY(api::read<api::SandboxInfo>(started.answer));
  ++made_;
  id_ = created.id;
  hold_ = std::move(started.hold);
  renewal_ = std::move(started.renewal);
  std::ranges::move(created.notes.value_or(Words()), std::back_inserter(notes));
  read_offsets.clear();
  if (plan_.spec.workspace.live) {
    live_ = std::make_unique<LiveMounts>(TRY(SandboxClient::open(pool_, id_)),
                                         [this](const std::string& line) { live_notes_.add(line); });
    TRY(catch_up(notes));
    if (pool_.is_remote()) live_->follow();
  }
  if (has_timeout_) return {};
  // Only now is it known how long the pool lets a sandbox live. The margin is for the time that has passed.
  constexpr Duration margin = std::chrono::seconds(30);
  const Duration ceiling(created.max_lifetime_ms.value_or(0));
  const Duration wanted =
      ceiling == Duration() ? default_lifetime : std::min(default_lifetime, ceiling - margin);
  if (wanted > Duration(created.remaining_ms))
    TRY(pool_.call(api::update_sandbox(id_), dump_json(api::Update{.timeout = api::amount_of(wanted)}),
                   limit));
  return {};
}

Result<> Workbench::catch_up(Words& notes) {
  if (!live_) return {};
  const auto came_back = live_->catch_up(Occasion::before_command);
  std::ranges::move(live_notes_.take(), std::back_inserter(notes));
  if (came_back == false) notes.emplace_back("some changes to writable mounts have not reached the user");
  return came_back.map([](bool) {});
}

void Workbench::warn_of_deadline(Words& notes) const {
  const auto left = hold_ ? near_deadline(pool_, id_) : std::nullopt;
  if (!left) return;
  notes.push_back(fmt::format(
      "the sandbox ends in {}, with its processes and the files outside writable mounts; before a long "
      "command, call reset_sandbox",
      format_duration(*left)));
}

Result<std::string> Workbench::shell(const WaitLimit& limit) {
  if (!shell_.empty()) return shell_;
  const auto found = pool_.call(api::stat_path(id_).with("path", "/bin/bash"), "", limit);
  if (!found && found.error().field != "path") return Failure(found.error());
  return shell_ = found ? "/bin/bash" : "/bin/sh";
}

void Workbench::close_idle() {
  if (!hold_) return;
  Words notes;
  const auto closed = close(notes);
  untold_ = std::move(notes);
  if (!closed) return tell_user(untold_.emplace_back(closed.error().message));
  came_back_ = *closed;
  has_ended_ = true;
}

Result<bool> Workbench::close(Words& notes) {
  std::ranges::move(std::exchange(untold_, {}), std::back_inserter(notes));
  if (!hold_) return std::exchange(came_back_, true);
  auto live = std::move(live_);
  if (live) live->stop_following();
  auto end = remove_sandbox(pool_, id_);
  if (!end && end.error().kind != ErrorKind::not_found && pool_.call(api::inspect_sandbox(id_))) {
    live_ = std::move(live);
    return Failure(end.error());
  }
  // If the sandbox had already ended, its final report is the answer to the /hold request.
  if (!end) end = hold_->read_json({after(std::chrono::seconds(5)), -1});
  hold_.reset();
  if (!end) {
    notes.push_back("the sandbox's changes may be lost: " + end.error().message);
    return false;
  }
  std::ranges::move(notes_in(*end), std::back_inserter(notes));
  const Delivery delivery = Delivery::in(*end);
  if (delivery.place == ChangesPlace::on_server && notes_in(*end).empty()) notes.push_back(how_to_fetch(id_));
  if (delivery.place == ChangesPlace::in_folder || delivery.outcome == Writeback::waiting) {
    notes.push_back(
        fmt::format("its changes to writable mounts went to {}, so a new sandbox does not have them",
                    delivery.folder.empty() ? "the server" : delivery.folder + " on the host"));
  }
  return delivery.is_success();
}

std::string Workbench::describe_mounts() const {
  const WorkspaceSpec& workspace = spec().workspace;
  std::string text;
  for (const MountSpec& mount : workspace.mounts)
    text += fmt::format(" {} is a {} mount.", mount.guest, mount.writable ? "writable" : "read-only");
  const bool is_copy = !spec().from.empty();
  if (is_copy) text += " The sandbox is a copy of a checkpoint, and has its mounts.";
  if (!is_copy && std::ranges::none_of(workspace.mounts, &MountSpec::writable)) return text;
  if (workspace.discard) return text + " Changes to mounts are dropped when the sandbox ends.";
  if (workspace.live && workspace.changes_to.empty())
    return text + " The mounts are live: the user has your changes after each call, and you see theirs.";
  if (workspace.changes_to.empty() && (!is_copy || spec().sync_every)) return text;
  return text +
         " Changes to writable mounts do not reach the user's own files by themselves: they are kept for the "
         "user to review and apply.";
}

}  // namespace mayfly::cli

#include "cli/remote/live_mounts.h"

#include <unistd.h>

#include <csignal>

#include "cli/remote/port_forwards.h"
#include "cli/remote/sent_folder.h"
#include "lib/api/answers.h"
#include "sandbox/execution.h"

namespace mayfly::cli {

Result<std::unique_ptr<LiveMounts>> LiveMounts::open(const PoolClient& named, const std::string& sandbox,
                                                     TakeNote take_note) {
  const PoolClient pool = TRY(named.for_sandbox(sandbox));
  if (!pool.is_remote() || !SentFolder::has_any(TRY(Home::open()))) return nullptr;
  // If this fails, the command's own request will say why.
  const auto known = api::read<api::SandboxInfo>(pool.call(api::inspect_sandbox(sandbox)));
  if (!known && known.error().kind != ErrorKind::not_found) return Failure(known.error());
  if (!known || !known->live.value_or(false) || known->state == "paused" || known->state == "ending")
    return nullptr;
  auto sent = TRY(open_sent_sandbox(pool, known->id, endless));
  if (!sent) return nullptr;
  return std::make_unique<LiveMounts>(std::move(sent), std::move(take_note));
}

Result<bool> LiveMounts::catch_up(Occasion occasion) {
  const std::lock_guard lock(mutex_);
  const RoundReport report = TRY(sandbox_->catch_up(occasion, take_note_ != nullptr));
  for (const auto& note : take_note_ ? report.notes : Words()) take_note_(note);
  return !report.is_lost;
}

void LiveMounts::follow() {
  // Signals are for the caller's thread, which may begin to wait for them only later.
  sigset_t all, before;
  sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &before);
  // A round fails if the sandbox has ended or the server is away. The command will report that.
  timer_ = std::jthread(
      [this](const std::stop_token& stop) { run_rounds(stop, [this] { (void)catch_up(Occasion::timer); }); });
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

Result<> LiveMounts::leave_following(const PoolClient& pool, const std::string& sandbox,
                                     const std::string& command) {
  if (!TRY(continue_in_background("the live mounts"))) return {};
  take_note_ = nullptr;
  follow();
  for (bool runs = true; runs; std::this_thread::sleep_for(std::chrono::seconds(1))) {
    const auto known = api::read<api::CommandInfo>(pool.call(api::inspect_command(sandbox, command)));
    runs = known && !known->exit_code;
  }
  stop_following();
  (void)catch_up(Occasion::after_command);
  ::_exit(0);
}

Result<int> with_live_mounts(const PoolClient& pool, const std::string& sandbox, const RelayOptions& options,
                             const std::function<Result<int>()>& run) {
  const auto mounts = TRY(LiveMounts::open(pool, sandbox, options.take_note));
  if (!mounts) return run();
  TRY(mounts->catch_up(Occasion::before_command));
  mounts->follow();
  auto status = run();
  mounts->stop_following();
  if (options.is_last) return status;
  const auto came_back = mounts->catch_up(Occasion::after_command);
  if (!status || came_back == true) return status;
  if (!came_back) {
    tell_user(fmt::format("the command's changes may not have come back: {}; `mayfly sync {}` tries again",
                          came_back.error().message, sandbox));
  }
  return *status == timeout_status ? timeout_status : failure_status;
}

}  // namespace mayfly::cli

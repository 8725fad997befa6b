// The process that starts one of the user's own pools, and ends it once it has been empty for a while.

#include <poll.h>
#include <sys/file.h>
#include <unistd.h>

#include <nlohmann/json.hpp>
#include <set>

#include "cli/remote/own_pool.h"
#include "cli/remote/sandbox_client.h"
#include "gateway/serve/service.h"
#include "lib/api/answers.h"
#include "lib/base/files.h"
#include "lib/base/process.h"
#include "lib/base/signals.h"
#include "lib/base/terminal.h"
#include "lib/base/unix_socket.h"
#include "lib/program/program.h"
#include "sandbox/machine/cgroups.h"
#include "sandbox/ports.h"
#include "workspace/confined_process.h"

namespace mayfly::cli {
namespace {

using namespace std::chrono_literals;

// It is the user's own machine, so the only real ceiling is the emulated host's memory.
Json emulated_config(const std::string& key) {
  const Json ceilings{
      {"cpus", 32},
      {"memory", "3G"},
      {"disk", "1024G"},
      {"timeout", "365d"},
      {"allow_hosts", Words{"@internet", "10.0.0.0/8", "127.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16"}},
      {"allow_private", Words{"0.0.0.0/0"}}};
  const Json tenant{{"name", own_tenant},   {"keys", Words{serve::hash_of_key(key)}},
                    {"max_sandboxes", 64},  {"max_checkpoints", 4096},
                    {"max_requests", 4096}, {"all_images", true},
                    {"ceilings", ceilings}};
  return {{"tenants", Json::array({tenant})}};
}

class Keeper {
 public:
  explicit Keeper(std::string folder) : folder_(std::move(folder)) {}
  Keeper(const Keeper&) = delete;
  Keeper& operator=(const Keeper&) = delete;
  ~Keeper() { stop(); }

  // Returns once the pool answers, and clients can find it. False if it has said why it cannot start.
  Result<bool> start(bool emulate) {
    const Install install = TRY(Install::find());
    alone_ = TRY(open_file(folder_, O_RDONLY | O_DIRECTORY));
    Pipe lifeline = TRY(make_pipe());
    lifeline_ = std::move(lifeline.write_end);
    TRY(emulate ? start_emulated(install, lifeline.read_end.get())
                : start_here(install, lifeline.read_end.get()));
    if (const auto answer = PoolClient(pool_).call(api::list_sandboxes()); !answer) {
      stop();
      return process_.wait() == failure_status ? Result<bool>(false) : Failure(answer.error());
    }
    published_ = TRY(pool_.publish(folder_));
    return true;
  }

  // Returns when the pool has been empty for `linger`, has died, or must stop.
  Result<> keep(Duration linger) {
    const Signals signals = TRY(Signals::hold({SIGTERM, SIGINT, SIGHUP}));
    const Duration interval = std::clamp<Duration>(linger / 4, 10ms, 5s);
    Clock::time_point last_used = Clock::now();
    for (;;) {
      const auto woken = wait_for(process_.exit_event(), POLLIN, {after(interval), signals.fd()});
      if (woken) return fail("the pool ended with status {}", TRY(process_.wait()));
      // No client can reach a pool whose folder has been deleted.
      if (signals.take() || TRY(status_of(alone_.get())).st_nlink == 0) return {};
      // The second look is the one that counts, since no client can start a sandbox after it.
      const bool is_unused = is_empty() && ::flock(alone_.get(), LOCK_EX | LOCK_NB) == 0;
      if (is_unused && since(last_used) >= linger && is_empty()) break;
      ::flock(alone_.get(), LOCK_UN);
      if (!is_unused) last_used = Clock::now();
    }
    stop();
    return remove_tree(folder_);
  }

 private:
  Result<> start_here(const Install& install, int lifeline) {
    pool_.address = folder_ + "/socket";
    ::unlink(pool_.address.c_str());
    const Fd listener = TRY(listen_unix(pool_.address));
    process_ = TRY(Process::spawn({
        .argv = {TRY(installed(install.program("mayfly-pool"))), "--warm=0", "--socket=fd:3",
                 "--lifeline-fd=4"},
        .fds = {-1, -1, STDERR_FILENO, listener.get(), lifeline},
    }));
    return {};
  }

  Result<> start_emulated(const Install& install, int lifeline) {
    PortSpec port;
    TRY(listen_on_host(port));
    pool_ = {"http://" + port.host_side(), serve::make_key()};
    const std::string config = folder_ + "/serve.json";
    TRY(replace_file(config, dump_json(emulated_config(pool_.key))));
    Pipe variables = TRY(make_pipe());
    process_ = TRY(Process::spawn({
        .argv = {install.program("mayfly"), "serve", "--emulate", "--warm=0", "--listen=" + port.host_side(),
                 "--config=" + config},
        .fds = {-1, variables.write_end.get(), STDERR_FILENO, lifeline},
    }));
    // `mayfly serve` does not watch its lifeline, so the kernel is to send it SIGTERM when that closes.
    if (::fcntl(lifeline, F_SETOWN, process_.pid()) != 0 || ::fcntl(lifeline, F_SETSIG, SIGTERM) != 0 ||
        ::fcntl(lifeline, F_SETFL, O_ASYNC) != 0) {
      process_ = {};
      return fail_errno("cannot tie the emulated host to its keeper");
    }
    // It prints its clients' variables when it is ready.
    variables.write_end.reset();
    std::string lines(4 * KiB, '\0');
    if (TRY(read_some(variables.read_end.get(), lines)) > 0) return {};
    return fail("the emulated pool ended with status {}", TRY(process_.wait()));
  }

  // A pool that does not answer may have work, so it is not empty.
  bool is_empty() {
    const PoolClient client(pool_);
    const auto all = api::read<api::SandboxList>(client.call(api::list_sandboxes(), "", {after(1min), -1}));
    if (!all) return false;
    if (client.is_remote()) fetch_changes(client, all->sandboxes);
    return std::ranges::all_of(all->sandboxes, [](const auto& one) { return one.state == "paused"; });
  }

  // An emulated pool cannot reach the user's files, so the keeper writes back for the sandboxes that end by
  // themselves. If that fails, the changes go on waiting for `mayfly sync`.
  void fetch_changes(const PoolClient& client, const std::vector<api::SandboxInfo>& listed) {
    const auto waiting =
        api::read<api::ChangesList>(client.call(api::list_changes())).value_or(api::ChangesList());
    for (const api::ChangesInfo& changes : waiting.changes) {
      const std::string& id = changes.sandbox;
      const bool has_ended = changes.last && std::ranges::count(listed, id, &api::SandboxInfo::id) == 0;
      if (!has_ended || !fetched_.insert(id).second) continue;
      const auto end =
          SandboxClient::open(client, id).and_then([](const auto& ended) { return ended->collect({}); });
      for (const auto& note : end ? notes_in(*end) : Words{end.error().message})
        tell_user(fmt::format("{}: {}", id, note));
    }
  }

  // The pool ends its sandboxes first, and makes their changes safe.
  void stop() {
    published_.reset();
    lifeline_.reset();
    (void)process_.wait();
  }

  const std::string folder_;
  OwnPool pool_;
  Process process_;
  Fd lifeline_;
  Fd published_;
  Fd alone_;                       // the folder, to take its lock
  std::set<std::string> fetched_;  // each sandbox is tried once
};

}  // namespace

Result<int> keeper_command(const Words& words) {
  if (words.empty() || ::fcntl(keepers_turn_fd, F_GETFD) == -1)
    return fail("`mayfly create` and `mayfly shell` run this command themselves");
  // A scope of its own also outlives the terminal's.
  Words again = words;
  again.emplace(again.begin(), keeper_command_name);
  if (::geteuid() != 0 && !find_cgroup_parent()) TRY(restart_with_cgroup(again));
  const auto linger = parse_duration(environment_variable(linger_variable).value_or("30s"));
  if (!linger) return in_context(linger_variable, linger.error());
  TRY(check(::chdir("/"), "cannot leave the current folder"));
  if (TRY(check(::fork(), "cannot start a process")) != 0) return 0;

  workspace::ConfinedProcess::keep_program();
  Keeper keeper(words.front());
  if (!TRY(keeper.start(words.back() == "--emulate"))) return failure_status;
  ::close(keepers_turn_fd);
  ::close(keepers_hold_fd);
  ::dup2(STDIN_FILENO, STDOUT_FILENO);
  TRY(keeper.keep(*linger));
  return 0;
}

}  // namespace mayfly::cli

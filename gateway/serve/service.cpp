#include "gateway/serve/service.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <thread>

#include "lib/base/files.h"
#include "lib/base/locations.h"
#include "lib/base/process.h"
#include "lib/base/random.h"
#include "lib/base/signals.h"
#include "lib/base/terminal.h"
#include "lib/base/text.h"
#include "lib/base/unix_socket.h"
#include "lib/program/program.h"
#include "lib/rules/outer_host.h"
#include "lib/store/store.h"
#include "sandbox/machine/leftovers.h"

namespace mayfly::serve {
namespace {

using namespace std::chrono_literals;

// A program that takes updates of its configuration, and ends when their socket closes.
struct Child {
  Child() = default;
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() { (void)stop(); }

  Result<int> stop() {
    socket.reset();
    return process.wait();
  }

  Process process;
  Fd socket;
};

// Kubernetes renews a Secret's files, but sends no signal.
constexpr auto reload_interval = 10s;

Result<std::pair<Fd, Fd>> make_channel() {
  std::array<int, 2> ends{};
  TRY(check(::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()),
            "cannot create a socket pair"));
  return std::pair(Fd(ends[0]), Fd(ends[1]));
}

// It is kept, so that the token of a sandbox that was paused holds after a restart.
Result<std::string> load_token_secret() {
  const std::string folder = TRY(Home::open()).data + "/gateway", path = folder + "/token-secret";
  const Fd lock = TRY(make_locked_directory(folder));
  if (!exists(path)) TRY(replace_file(path, random_hex(32)));
  return read_file(path);
}

// This process stays unconfined, to read files on the gateway's behalf. It never reads from the network.
class Service {
 public:
  Service(const ServeOptions& options, std::string own_key, const ServeConfig& config, Fd listener)
      : options_(options),
        own_key_(std::move(own_key)),
        cluster_(config.cluster),
        update_(config.update),
        listener_(std::move(listener)) {}

  // Afterwards the pool is ready, and clients wait for run().
  Result<> start(std::uint16_t port) {
    install_ = TRY(Install::find());
    if (!cluster_) update_.token_secret = TRY(load_token_secret());
    reload_event_ = TRY(make_event());
    Fd pool_end;
    std::tie(channel_, pool_end) = TRY(make_channel());
    if (cluster_) TRY(join_cluster(*cluster_));
    TRY(start_gateway());
    TRY(try_out(gateway_, update_));
    // The other replicas must not be kept waiting while the pool starts.
    ConfigUpdate early = update_;
    early.is_starting = true;
    if (cluster_) TRY(send_config(gateway_.socket.get(), early));
    TRY(start_pool(std::move(pool_end), port));
    const auto applied = send_config(pool_.socket.get(), update_);
    if (!applied && applied.error().errnum == EPIPE) return fail("the pool did not start");
    return applied;
  }

  Result<int> run(const Signals& signals) {
    TRY(send_config(gateway_.socket.get(), update_));
    for (;;) {
      std::array<pollfd, 5> fds{{{signals.fd(), POLLIN},
                                 {reload_event_.get(), POLLIN},
                                 {pool_.process.exit_event(), POLLIN},
                                 {gateway_.process.exit_event(), POLLIN},
                                 {peers_.exit_event(), POLLIN}}};
      ::poll(fds.data(), fds.size(), poll_timeout(std::min({joins_at_, leaves_at_, looks_at_})));
      if (fds[2].revents != 0) break;
      if (fds[3].revents != 0) TRY(restart_gateway());
      if (fds[4].revents != 0) return fail("mayfly-peers ended with status {}", TRY(peers_.wait()));
      run_timers();
      clear_event(reload_event_.get());
      const auto signal = signals.take();
      if (signal && signal->ssi_signo != SIGHUP) drain();
      if (fds[1].revents != 0 || (signal && signal->ssi_signo == SIGHUP)) reload(load());
    }
    const int status = TRY(pool_.process.wait());
    if (status != 0) return fail("the pool ended with status {}", status);
    return 0;
  }

 private:
  Result<> join_cluster(const pool::ClusterConfig& cluster) {
    const auto address = ListenAddress::parse({.listen = cluster.listen}, true);
    if (!address) return fail("cluster.listen: '{}' is not ADDRESS:PORT", cluster.listen);
    peer_listener_ = TRY(ListenAddress(*address).listen());
    Fd their_end;
    std::tie(peers_channel_, their_end) = TRY(make_channel());
    Words argv = cluster.peers;
    argv.insert(argv.begin(), install_.file("mayfly-peers"));
    peers_ = TRY(Process::spawn(
        {.argv = argv, .fds = {their_end.get(), -1, STDERR_FILENO}, .env = Words(), .new_session = true}));
    ::setenv(replica_variable, std::to_string(update_.replica.value_or(0)).c_str(), 1);
    ::setenv(closed_ranges_variable, join(cluster.closed_ranges, ",").c_str(), 1);
    // Until every replica can find this one, a sandbox here could not be reached through them all.
    update_.is_draining = cluster.join_delay > 0s;
    joins_at_ = after(cluster.join_delay);
    looks_at_ = after(reload_interval);
    return {};
  }

  void run_timers() {
    const auto is_due = [](Deadline& time) {
      return Clock::now() >= time && std::exchange(time, no_deadline) != no_deadline;
    };
    if (is_due(joins_at_)) {
      update_.is_draining = false;
      (void)send_config(gateway_.socket.get(), update_);
    }
    if (is_due(leaves_at_)) pool_.process.signal(SIGTERM);
    if (!is_due(looks_at_)) return;
    looks_at_ = after(reload_interval);
    const auto text_of = [](const ConfigUpdate& update) {
      return update.config + update.certificate + update.private_key;
    };
    const auto now = load();
    const std::string text = now ? text_of(now->update) : now.error().message;
    // A mistake is reported once.
    if (std::exchange(last_seen_, text) != text && text != text_of(update_)) reload(now);
  }

  Result<> start_gateway() {
    auto [ours, theirs] = TRY(make_socket_pair());
    gateway_.socket = std::move(ours);
    gateway_.process = TRY(Process::spawn({
        .argv = {TRY(installed(install_.program("mayfly-gateway")))},
        .fds = {theirs.get(), -1, STDERR_FILENO, listener_.get(), channel_.get(), reload_event_.get(),
                peer_listener_.get(), peers_channel_.get()},
        .env = Words(),
        .new_session = true,
    }));
    return {};
  }

  Result<> start_pool(Fd channel, std::uint16_t port) {
    auto [ours, theirs] = TRY(make_socket_pair());
    Words argv{install_.program("mayfly-pool"), "--warm=" + options_.warm, "--lifeline-fd=3",
               "--gateway-fd=4"};
    if (!options_.config.empty()) argv.push_back("--config=" + options_.config);
    if (!options_.socket.empty()) argv.push_back("--socket=" + options_.socket);
    ::setenv(closed_port_variable, std::to_string(port).c_str(), 1);
    pool_.socket = std::move(ours);
    pool_.process = TRY(Process::spawn(
        {.argv = argv, .fds = {-1, -1, STDERR_FILENO, theirs.get(), channel.get()}, .new_session = true}));
    return {};
  }

  Result<> try_out(const Child& child, ConfigUpdate update) const {
    update.is_trial = true;
    const auto tried = send_config(child.socket.get(), update);
    if (tried) return {};
    return in_context(
        tried.error().errnum == EPIPE ? (&child == &pool_ ? "the pool" : "the gateway") : options_.config,
        tried.error());
  }

  // The sandboxes are the pool's, so they live through this. Clients wait at the listener meanwhile.
  Result<> restart_gateway() {
    tell_user(fmt::format("the gateway ended with status {}; starting it again", TRY(gateway_.stop())));
    std::this_thread::sleep_until(std::exchange(next_restart_, after(1s)));
    TRY(start_gateway());
    return send_config(gateway_.socket.get(), update_);
  }

  Result<ServeConfig> load() const { return ServeConfig::load(options_.config, own_key_); }

  // Both are asked first, so that a mistake in the file changes neither.
  Result<> change_config(ConfigUpdate update) {
    if (update.certificate.empty() != update_.certificate.empty())
      return fail("only a restart turns TLS on or off");
    update.is_draining = update_.is_draining;
    update.token_secret = update_.token_secret;
    update.replica = update_.replica;
    for (const Child* child : {&pool_, &gateway_}) TRY(try_out(*child, update));
    update_ = std::move(update);
    for (const Child* child : {&pool_, &gateway_}) TRY(send_config(child->socket.get(), update_));
    return {};
  }

  void reload(const Result<ServeConfig>& config) {
    const auto loaded = config ? change_config(config->update) : Failure(config.error());
    if (loaded) return tell_user("reloaded the configuration");
    report("mayfly", in_context("kept the old configuration", loaded.error()).value());
  }

  // The gateway goes on serving, since clients feed and read the commands that the pool waits for.
  void drain() {
    update_.is_draining = true;
    (void)send_config(gateway_.socket.get(), update_);
    joins_at_ = no_deadline;
    const bool is_first = !std::exchange(is_leaving_, true);
    leaves_at_ = after(is_first && cluster_ ? cluster_->leave_delay : 0s);
  }

  const ServeOptions& options_;
  const std::string own_key_;
  const std::optional<pool::ClusterConfig> cluster_;
  ConfigUpdate update_;
  Install install_;
  Fd listener_;
  Fd channel_;
  Fd reload_event_;
  Fd peer_listener_;
  Fd peers_channel_;
  Process peers_;
  Deadline next_restart_;
  Deadline joins_at_ = no_deadline;
  Deadline leaves_at_ = no_deadline;
  Deadline looks_at_ = no_deadline;  // at the configuration's files
  std::string last_seen_;
  bool is_leaving_ = false;
  Child gateway_;
  Child pool_;
};

}  // namespace

Result<int> serve_here(const ServeOptions& options, const ServeConfig& config, const std::string& own_key,
                       ListenAddress address) {
  Service service(options, own_key, config, TRY(address.listen()));
  TRY(service.start(address.port));
  // Until here a signal just ends this process, and with it the other two.
  const Signals signals = TRY(Signals::hold({SIGINT, SIGTERM, SIGHUP}));
  const std::string url = options.url.empty() ? address.url(config.has_tls()) : options.url;
  TRY(hand_out_variables(options, client_variables(url, config.uses_own_key ? own_key : ""), STDOUT_FILENO));
  tell_user("listening on " + url);
  return service.run(signals);
}

}  // namespace mayfly::serve

#include "cli/serve/service.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/files.h"
#include "base/locations.h"
#include "base/process.h"
#include "base/random.h"
#include "base/store.h"
#include "base/unix_socket.h"
#include "cli/streams.h"
#include "rules/outer_host.h"

namespace mayfly::cli {
namespace {

using namespace std::chrono_literals;

// A program that takes orders, and ends when their socket closes.
struct Child {
  Child() = default;
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() { (void)dismiss(); }

  Result<int> dismiss() {
    orders.reset();
    return process.wait();
  }

  Process process;
  Fd orders;
};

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
  Service(const ServeOptions& options, std::string own_key, Orders orders, Fd listener)
      : options_(options),
        own_key_(std::move(own_key)),
        orders_(std::move(orders)),
        listener_(std::move(listener)) {}

  // Afterwards the pool is ready, and clients wait for run().
  Result<> start(std::uint16_t port) {
    install_ = TRY(Install::find());
    orders_.token_secret = TRY(load_token_secret());
    reload_event_ = TRY(make_event());
    std::array<int, 2> ends{};
    TRY(check(::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()),
              "cannot create a socket pair"));
    channel_.reset(ends[0]);
    Fd pool_end(ends[1]);
    TRY(start_gateway());
    TRY(try_out(gateway_, orders_));
    TRY(start_pool(std::move(pool_end), port));
    const auto obeyed = give_orders(pool_.orders.get(), orders_);
    if (!obeyed && obeyed.error().errnum == EPIPE) return fail("the pool did not start");
    return obeyed;
  }

  Result<int> run(const Signals& signals) {
    TRY(give_orders(gateway_.orders.get(), orders_));
    for (;;) {
      std::array<pollfd, 4> fds{{{signals.fd(), POLLIN},
                                 {reload_event_.get(), POLLIN},
                                 {pool_.process.exit_event(), POLLIN},
                                 {gateway_.process.exit_event(), POLLIN}}};
      ::poll(fds.data(), fds.size(), -1);
      if (fds[2].revents != 0) break;
      if (fds[3].revents != 0) TRY(restart_gateway());
      clear_event(reload_event_.get());
      const auto signal = signals.take();
      if (signal && signal->ssi_signo != SIGHUP) drain();
      if (fds[1].revents != 0 || (signal && signal->ssi_signo == SIGHUP)) reload();
    }
    const int status = TRY(pool_.process.wait());
    if (status != 0) return fail("the pool ended with status {}", status);
    return 0;
  }

 private:
  Result<> start_gateway() {
    auto [ours, theirs] = TRY(make_socket_pair());
    gateway_.orders = std::move(ours);
    gateway_.process = TRY(Process::spawn({
        .argv = {install_.program("mayfly-gateway")},
        .fds = {theirs.get(), -1, STDERR_FILENO, listener_.get(), channel_.get(), reload_event_.get()},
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
    pool_.orders = std::move(ours);
    pool_.process = TRY(Process::spawn(
        {.argv = argv, .fds = {-1, -1, STDERR_FILENO, theirs.get(), channel.get()}, .new_session = true}));
    return {};
  }

  Result<> try_out(const Child& child, Orders orders) const {
    orders.is_trial = true;
    const auto tried = give_orders(child.orders.get(), orders);
    if (tried) return {};
    return in_context(
        tried.error().errnum == EPIPE ? (&child == &pool_ ? "the pool" : "the gateway") : options_.config,
        tried.error());
  }

  // The sandboxes are the pool's, so they live through this. Clients wait at the listener meanwhile.
  Result<> restart_gateway() {
    tell_user(fmt::format("the gateway ended with status {}; starting it again", TRY(gateway_.dismiss())));
    std::this_thread::sleep_until(std::exchange(next_restart_, after(1s)));
    TRY(start_gateway());
    return give_orders(gateway_.orders.get(), orders_);
  }

  // Both are asked first, so that a mistake in the file changes neither.
  Result<> load_again() {
    Orders orders = TRY(ServeConfig::load(options_.config, own_key_)).orders;
    if (orders.certificate.empty() != orders_.certificate.empty())
      return fail("only a restart turns TLS on or off");
    orders.is_draining = orders_.is_draining;
    orders.token_secret = orders_.token_secret;
    for (const Child* child : {&pool_, &gateway_}) TRY(try_out(*child, orders));
    orders_ = std::move(orders);
    for (const Child* child : {&pool_, &gateway_}) TRY(give_orders(child->orders.get(), orders_));
    return {};
  }

  void reload() {
    const auto loaded = load_again();
    if (loaded) return tell_user("reloaded the configuration");
    report("mayfly", in_context("kept the old configuration", loaded.error()).value());
  }

  // The gateway goes on serving, since clients feed and read the commands that the pool waits for.
  void drain() {
    orders_.is_draining = true;
    (void)give_orders(gateway_.orders.get(), orders_);
    pool_.process.signal(SIGTERM);
  }

  const ServeOptions& options_;
  const std::string own_key_;
  Orders orders_;
  Install install_;
  Fd listener_;
  Fd channel_;
  Fd reload_event_;
  Deadline next_restart_;
  Child gateway_;
  Child pool_;
};

}  // namespace

Result<int> serve_here(const ServeOptions& options, const ServeConfig& config, const std::string& own_key,
                       ListenAddress address) {
  Service service(options, own_key, config.orders, TRY(address.listen()));
  TRY(service.start(address.port));
  // Until here a signal just ends this process, and with it the other two.
  const Signals signals = TRY(Signals::hold({SIGINT, SIGTERM, SIGHUP}));
  const std::string url = options.url.empty() ? address.url(config.has_tls()) : options.url;
  TRY(hand_out_variables(options, client_variables(url, config.uses_own_key ? own_key : ""), STDOUT_FILENO));
  tell_user("listening on " + url);
  return service.run(signals);
}

}  // namespace mayfly::cli

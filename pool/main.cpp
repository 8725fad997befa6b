// mayfly-pool: starts up, serves until it is told to stop, and drains.

#include <malloc.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstdlib>

#include "lib/base/files.h"
#include "lib/base/signals.h"
#include "lib/base/version.h"
#include "lib/confine/privileges.h"
#include "lib/program/config_update.h"
#include "lib/program/program.h"
#include "pool/copies.h"
#include "pool/server/server.h"
#include "workspace/confined_process.h"

namespace mayfly::pool {
namespace {

using namespace std::chrono_literals;

struct Options {
  std::string socket;
  std::string config;
  std::size_t warm = 0;
  int lifeline = -1;
  int gateway = -1;
};

Result<int> parse_descriptor(std::string_view flag, const std::string& text) {
  const int fd = parse_number<int>(text).value_or(INT_MAX);
  if (fd != -1) TRY(check(::fcntl(fd, F_GETFD), "{} {}", flag, text));
  return fd;
}

// A Unix socket could have such a name, but whoever typed it meant a network address.
bool looks_like_network_address(std::string_view path) {
  const std::size_t colon = path.rfind(':');
  if (path.find("://") != std::string_view::npos) return true;
  return colon != std::string_view::npos && path.find('/') == std::string_view::npos &&
         !path.starts_with("fd:") && parse_number<unsigned>(path.substr(colon + 1));
}

Result<Options> parse_options(const Words& words) {
  Arguments arguments("mayfly-pool --socket PATH [OPTIONS]",
                      "Keep microVMs warm, and hand each to one task through an HTTP API on a Unix socket.\n"
                      "SIGTERM lets commands finish, writes changes back and ends every sandbox.",
                      "  mayfly-pool --socket $XDG_RUNTIME_DIR/mayfly.sock --warm 4 &\n"
                      "  MAYFLY_POOL=$XDG_RUNTIME_DIR/mayfly.sock mayfly run -- uname -a\n");
  Options options;
  std::string warm = "2";
  std::string lifeline = "-1";
  std::string gateway = "-1";
  bool version = false;
  arguments.option("--socket", "PATH", options.socket, "Listen here; fd:N takes over a listening socket");
  arguments.option("--warm", "N", warm, "VMs to keep waiting, of each configured shape (default: 2)");
  arguments.option("--config", "FILE", options.config, "Shapes, capacity and ceilings, as JSON");
  arguments.option("--lifeline-fd", "FD", lifeline, "Be silent, and end every sandbox when this pipe closes");
  arguments.option("--gateway-fd", "FD", gateway, "Take tenants' connections from here; for `mayfly serve`");
  arguments.flag("--version", version, "Print the version");
  TRY(arguments.parse(words, 0));
  if (version) std::exit(write_all(STDOUT_FILENO, "mayfly-pool " MAYFLY_VERSION "\n") ? 0 : failure_status);
  options.gateway = TRY(parse_descriptor("--gateway-fd", gateway));
  if (options.socket.empty() && options.gateway == -1) return fail("--socket is required");
  if (looks_like_network_address(options.socket)) {
    return with_hint(
        fail("--socket {}: the pool listens only on a Unix socket; `mayfly serve` listens on TCP",
             options.socket),
        "put ./ in front of a socket's name that looks like an address");
  }
  options.warm = parse_number<std::size_t>(warm).value_or(SIZE_MAX);
  if (options.warm > max_warm) return fail("--warm: '{}' is not a whole number from 0 to {}", warm, max_warm);
  options.lifeline = TRY(parse_descriptor("--lifeline-fd", lifeline));
  return options;
}

Result<Config> load_config(const Options& options) {
  if (options.config.empty()) return Config::parse("{}", options.warm);
  auto config = Config::parse(TRY(read_file(options.config)), options.warm);
  if (!config) return in_context(options.config, config.error());
  if (const auto path = real_path(options.config)) config->ceilings.own_file = *path;
  return config;
}

Result<> check_warm_images(const Config& config, const Host& host) {
  for (const WarmSpec& warm : config.warm) {
    if (warm.count == 0) continue;
    TRY(Images(host, config).fetch(warm.image, 0));
    TRY(rootfs::open_image(host.home, host.install, warm.image));
  }
  return {};
}

// Much that can be wrong with a host shows only when a VM starts. This also builds the first template.
Result<> start_one_vm(const Config& config, const Host& host) {
  const auto warm = std::ranges::find_if(config.warm, [](const WarmSpec& spec) { return spec.count > 0; });
  WarmSpec spec = warm != config.warm.end() ? *warm : WarmSpec{Spec().image, Shape::of(Spec())};
  spec.shape.prewarm.clear();  // a fault in that command is not the host's
  const rootfs::Image image = TRY(rootfs::open_image(host.home, host.install, spec.image));
  Timings unused;
  const auto started =
      restore_machine({host, image, spec.shape, tell_operator, unused}, TRY(LiveId::create(host.home)));
  if (!started) return in_context("no VM can start", started.error());
  return {};
}

Result<> fit_descriptors(Config& config) {
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &files);
  const std::size_t wanted = config.capacity.sandboxes;
  TRY(config.fit_descriptors(files.rlim_max));
  if (config.capacity.sandboxes < wanted)
    tell_operator(fmt::format("the limit of {} open files lowers max_sandboxes to {}", files.rlim_max,
                              config.capacity.sandboxes));
  return {};
}

void prepare_process() {
  // Threads come and go with requests, and each arena would keep its own free memory.
  ::mallopt(M_ARENA_MAX, 2);
  ::mallopt(M_MMAP_THRESHOLD, MiB);
  workspace::ConfinedProcess::keep_program();
  // The sandbox library passes git's identity variables on to a task, and the pool's own must not reach one.
  for (const auto& entry : git_identity_variables()) ::unsetenv(variable_name(entry).c_str());
}

// sd_notify(3).
void tell_systemd(std::string_view state) {
  const auto path = environment_variable("NOTIFY_SOCKET");
  sockaddr_un address{.sun_family = AF_UNIX};
  if (!path) return;
  const std::size_t size = path->copy(address.sun_path, sizeof address.sun_path);
  if (path->starts_with('@')) address.sun_path[0] = '\0';
  const Fd socket(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  ::sendto(socket.get(), state.data(), state.size(), 0, reinterpret_cast<const sockaddr*>(&address),
           static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + size));
}

// Of a new configuration only the tenants take effect.
Result<> apply(Pool& pool, std::size_t warm, const ConfigUpdate& update) {
  const Config config = TRY(Config::parse(update.config, warm));
  if (update.is_trial) return {};
  pool.ledger().replace(config.tenants);
  resume_after_stop(pool);
  return {};
}

// Clients are still taken during a drain, since they feed and cancel the commands that it waits for.
void serve_until_drained(Pool& pool, const Options& options, int listener, const Signals& signals,
                         int drained) {
  Server server(pool);
  int lifeline = options.lifeline;
  int gateway = options.gateway;
  // Beside a gateway, the lifeline also carries the configuration updates from `mayfly serve`.
  const short lifeline_events = gateway == -1 ? 0 : POLLIN;
  bool draining = false;
  Deadline end_of_wait = no_deadline;
  bool accepting = true;
  for (;;) {
    std::array<pollfd, 6> fds{{{accepting ? listener : -1, POLLIN},
                               {signals.fd(), POLLIN},
                               {lifeline, lifeline_events},
                               {drained, POLLIN},
                               {gateway, POLLIN},
                               {pool.checkpoints().expiry_event(), POLLIN}}};
    ::poll(fds.data(), fds.size(), accepting ? poll_timeout(end_of_wait) : 100);
    accepting = listener == -1 || server.accept_clients(listener);
    if (fds[4].revents != 0 && !server.accept_tenants(gateway)) gateway = -1;
    if (fds[3].revents != 0) break;
    if (fds[5].revents != 0) pool.checkpoints().sweep();
    const bool is_deserted =
        fds[2].revents != 0 &&
        (lifeline_events == 0 ||
         !receive_config(lifeline, std::bind_front(apply, std::ref(pool), options.warm)));
    if (is_deserted) lifeline = -1;
    if (!signals.take() && !is_deserted && Clock::now() < end_of_wait) continue;
    tell_systemd("STOPPING=1");
    const bool hurry = std::exchange(draining, true) || is_deserted;
    end_of_wait = !hurry && pool.config().wait_on_stop ? after(pool.config().drain_timeout) : no_deadline;
    pool.drain(after(hurry ? 0s : pool.config().drain_timeout), drained);
  }
  pool.images().stop();
  server.close(after(5s));
  pool.close();
}

Result<int> run(const Words& words) {
  const Options options = TRY(parse_options(words));
  Config config = TRY(load_config(options));
  config.name = options.socket.empty() ? "mayfly serve" : options.socket;
  if (!options.socket.empty() && !options.socket.starts_with("fd:"))
    config.name = TRY(absolute_path(options.socket));
  TRY(fit_descriptors(config));
  Host host = TRY(Host::open());
  if (!host.cgroup_parent && ::geteuid() != 0) TRY(restart_with_cgroup(words));
  TRY(check_warm_images(config, host));
  TRY(confine::hide_memory());
  prepare_process();

  const Signals signals = TRY(Signals::hold({SIGTERM, SIGINT, SIGHUP}));
  const Fd drained = TRY(make_event());
  std::optional<Listener> listener;
  if (!options.socket.empty()) listener.emplace(TRY(Listener::open(options.socket)));
  // Clients that connect during this trial wait for it. A private pool (a lifeline, and no gateway) skips the
  // trial, because its only client will get any failure as an answer.
  if (options.lifeline == -1 || options.gateway != -1) TRY(start_one_vm(config, host));
  Pool pool(std::move(host), std::move(config));
  pool.checkpoints().sweep();
  // A tenant's sandbox can start only once the first configuration has named the tenant.
  if (options.gateway == -1) resume_after_stop(pool);
  if (options.lifeline == -1) tell_operator("listening on " + options.socket);
  tell_systemd("READY=1");
  serve_until_drained(pool, options, listener ? listener->fd() : -1, signals, drained.get());
  return 0;
}

}  // namespace
}  // namespace mayfly::pool

int main(int argc, char** argv) {
  return mayfly::run_program("mayfly-pool", {argv + 1, argv + argc}, mayfly::pool::run);
}

// `mayfly serve --emulate`: the same command on an emulated host, with its port brought out.

#include <unistd.h>

#include <thread>

#include "emulator/emulator.h"
#include "gateway/serve/service.h"
#include "lib/base/files.h"
#include "lib/base/locations.h"
#include "lib/base/signals.h"
#include "lib/policy/spec.h"
#include "lib/rules/outer_host.h"
#include "lib/store/lease.h"

namespace mayfly::serve {
namespace {

// The emulated host's memory costs the real one only as it is used.
constexpr std::uint64_t emulated_memory = 4 * GiB;

// The variables come out on standard output, so that the emulated host need not see the folder of
// --write-env.
Result<> pass_variables_on(const ServeOptions& options, int from, int output) {
  std::string lines;
  for (std::string buffer(4 * KiB, '\0'); !lines.ends_with(last_client_variable);) {
    const std::size_t count = TRY(read_some(from, buffer));
    if (count == 0) return {};
    lines.append(buffer, 0, count);
  }
  return hand_out_variables(options, lines, output);
}

Result<emulator::Job> make_job(const ServeOptions& options, const ServeConfig& config,
                               const ListenAddress& address) {
  const Home home = TRY(Home::open());
  emulator::Job job{
      .command = {TRY(Install::find()).program("mayfly"), "serve",
                  fmt::format("--listen=0.0.0.0:{}", address.port), "--allow-plain-http",
                  "--warm=" + options.warm,
                  "--url=" + (options.url.empty() ? address.url(config.has_tls()) : options.url)},
      .directory = TRY(real_path(".")),
      .shares = {{home.data, true}, {home.cache, true}},
      .network = true,
      .stdin_open = false,
      .memory = emulated_memory,
  };
  for (char** entry = environ; *entry != nullptr; ++entry) job.env.emplace_back(*entry);
  set_variable(job.env, "MAYFLY_HOME=" + home.data);
  set_variable(job.env, "MAYFLY_CACHE_DIR=" + home.cache);
  job.files[outer_host_file] = TRY(describe_as_outer_host(emulator::loopback_alias));
  job.ports.push_back({address.address.text(), address.port, address.port});
  if (!options.config.empty()) job.command.push_back("--config=" + TRY(absolute_path(options.config)));
  // Whole folders, because a file that is renewed is a new file.
  for (const std::string& file : config.files) {
    job.shares.push_back({parent_path(file), false});
    job.shares.push_back({parent_path(TRY(real_path(file))), false});
  }
  return job;
}

}  // namespace

Result<int> serve_emulated(const ServeOptions& options, const ServeConfig& config, ListenAddress address) {
  if (!options.socket.empty())
    return fail("--socket cannot be used with --emulate: it would be inside the emulated host");
  if (!address.address.is_v4()) return fail("--listen: the emulated host has no IPv6");
  // This finds a free port, or says that the port is taken. QEMU then listens there itself.
  TRY(address.listen());
  emulator::Job job = TRY(make_job(options, config, address));
  const Lease lease = TRY(Lease::take(TRY(Home::open())));
  set_variable(job.env, lease.variable);

  const Fd output = TRY(duplicate(STDOUT_FILENO));
  Pipe variables = TRY(make_pipe());
  TRY(check(::dup2(variables.write_end.get(), STDOUT_FILENO), "cannot redirect standard output"));
  variables.write_end.reset();
  // Held before the thread starts, so that none lands on it.
  const Signals signals = TRY(Signals::hold({SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGWINCH}));
  Result<> passed;
  std::thread reader([&] {
    passed = pass_variables_on(options, variables.read_end.get(), output.get());
    if (!passed) ::kill(::getpid(), SIGTERM);
  });
  const auto status = emulator::run(job);
  ::dup2(output.get(), STDOUT_FILENO);
  reader.join();
  TRY(passed);
  return status;
}

}  // namespace mayfly::serve

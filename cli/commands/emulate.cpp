// `mayfly emulate` and `run --emulate`: what the emulated host is given to see.

#include <unistd.h>

#include "cli/commands/commands.h"
#include "cli/commands/run.h"
#include "cli/streams.h"
#include "emulator/emulator.h"
#include "lib/base/files.h"
#include "lib/policy/settings.h"
#include "lib/rules/outer_host.h"
#include "sandbox/start.h"

namespace mayfly::cli {
namespace {

Words whole_environment() {
  Words env;
  for (char** entry = environ; *entry != nullptr; ++entry) env.emplace_back(*entry);
  return env;
}

Result<emulator::Share> parse_share(const std::string& text) {
  const bool has_mode = text.ends_with(":ro") || text.ends_with(":rw");
  return emulator::Share{TRY(absolute_path(text.substr(0, text.size() - (has_mode ? 3 : 0)))),
                         text.ends_with(":rw")};
}

// Symlinks on the way to a file may lie in folders that are not shared, so paths go in resolved.
Result<> resolve_paths(RunPlan& plan, emulator::Job& job) {
  for (auto& [setting, value, origin] : plan.assignments) {
    const HostFile use = setting->host_file;
    if (use == HostFile::written_folder) value = real_path(value).value_or(value);
    if (use == HostFile::mount || use == HostFile::read_file)
      value = TRY(change_path_in(*setting, value, real_path));
    if (use == HostFile::read_file) job.shares.push_back({value, false});
  }
  return {};
}

// QEMU's own words for a port that is taken are no help, so the port is tried first.
Result<emulator::Forward> forward_to(PortSpec port, std::uint16_t inner_port) {
  if (port.address.find(':') != std::string::npos)
    return fail("an emulated host publishes ports only at IPv4 addresses");
  const bool picks = port.host_port == 0;
  TRY(listen_on_host(port));
  if (picks) tell_user(fmt::format("port {} is published at {}", port.guest_port, port.host_side()));
  return emulator::Forward{port.address, port.host_port, inner_port};
}

// Each port is published inside, under a number of its own, and forwarded from there.
Result<> forward_ports(RunPlan& plan, emulator::Job& job) {
  std::uint16_t inner_port = 1024;
  for (auto& [setting, value, origin] : plan.assignments) {
    if (setting != &setting_for("ports")) continue;
    const PortSpec port = TRY(PortSpec::parse(value));
    job.ports.push_back(TRY(forward_to(port, ++inner_port)));
    value = fmt::format("0.0.0.0:{}:{}", inner_port, port.guest_port);
  }
  return {};
}

// Returns the path to use inside, where the standard streams have the same names.
Result<std::string> share_output_file(const std::string& path, emulator::Job& job) {
  if (path.empty() || path == "/dev/stdout" || path == "/dev/stderr" || path == "/dev/null") return path;
  TRY(open_file(path, O_WRONLY | O_CREAT | O_APPEND));
  job.shares.push_back({TRY(real_path(path)), true});
  return job.shares.back().path;
}

}  // namespace

Result<int> run_emulated(const RunPlan& original) {
  Spec spec = TRY(original.whole_spec());
  const bool has_network = spec.egress.has_network() || !spec.setup.allow_hosts.empty();
  if (original.is_server) spec.setup = {};  // the server runs it, in the emulated host
  const Home home = TRY(Home::open());
  const Install install = TRY(Install::find());
  TRY(SandboxPlan::make(spec, original.is_server ? std::nullopt : std::optional(original.command), home,
                        install));
  const WorkspaceNeeds needs = TRY(workspace_needs(spec.workspace, home));
  for (const auto& note : needs.notes) tell_user(note);

  const std::string directory = TRY(real_path("."));
  emulator::Job job{
      .env = whole_environment(),
      .directory = directory,
      .shares = {{home.data, true}, {home.cache, true}},
      .network = has_network,
      .stdin_open = original.options.interactive || original.is_server,
      .terminal = original.options.terminal && ::isatty(STDOUT_FILENO) != 0,
  };
  // The scratch disk lives in the emulated host's memory, which costs the real host only as it is used. The
  // default size is kept when it is enough, because only that size can resume from the saved state.
  // The folder that holds the disk may take nine tenths of what the kernel leaves.
  const std::uint64_t disk = spec.limits.disk;
  job.memory = std::max({job.memory, GiB + spec.limits.memory + disk, disk / MiB * 5 / 4 * MiB});
  for (const auto& [path, writable] : needs.folders) job.shares.push_back({path, writable});
  for (const auto& entry : needs.environment) set_variable(job.env, entry);
  if (job.network) job.files[outer_host_file] = TRY(describe_as_outer_host(emulator::loopback_alias));
  set_variable(job.env, "MAYFLY_HOME=" + home.data);
  set_variable(job.env, "MAYFLY_CACHE_DIR=" + home.cache);

  RunOptions options = original.options;
  RunPlan plan{original.lead, options, original.assignments, spec, original.command};
  TRY(resolve_paths(plan, job));
  TRY(forward_ports(plan, job));
  options.result = TRY(share_output_file(options.result, job));
  for (const auto& [setting, path] : files_named_by(plan.spec)) {
    if (setting.host_file != HostFile::written_file) continue;
    const std::string shared = TRY(share_output_file(path, job));
    plan.assignments.push_back({&setting, shared});
  }
  job.command = plan.as_words();
  job.command.insert(job.command.begin(), install.program("mayfly"));
  return emulator::run(job);
}

Result<int> emulate_command(const Words& words) {
  Arguments arguments(
      "mayfly emulate [OPTIONS] -- COMMAND...",
      "Run a command as root on an emulated Linux host that has a working /dev/kvm. It gets your\n"
      "variables, the system's programs read-only, and the current folder writable.\n"
      "This is for development and for CI without KVM. It is not the security boundary that\n"
      "hardware gives.",
      "  mayfly emulate -- mayfly doctor\n"
      "  mayfly emulate --share ~/data -- ./several-runs.sh\n");
  const std::string directory = TRY(real_path("."));
  emulator::Job job{.env = whole_environment(), .directory = directory};
  Words shares;
  Words ports;
  std::string memory = "4G";
  arguments.options("--share", "PATH[:ro|:rw]", shares, "Show this too, read-only unless :rw");
  arguments.flag("--network", job.network, "Give it an uplink (default: only loopback)");
  arguments.options("-p,--publish", "[ADDRESS:]HOST_PORT:PORT", ports,
                    "Lead this port to a server that listens on 0.0.0.0");
  arguments.option("--memory", "SIZE", memory, "Its memory (default: 4G)");
  arguments.flag("-t,--tty", job.terminal, "Give the command a terminal");
  job.command = TRY(arguments.parse_command(words));
  if (job.command.empty()) return with_hint(fail("no command was given"), "put one after --");
  const auto size = parse_size(memory);
  if (!size) return in_context("--memory", size.error());
  job.memory = *size;
  if (job.directory != "/") job.shares.push_back({job.directory, true});
  for (const auto& text : shares) job.shares.push_back(TRY(parse_share(text)));
  for (const auto& text : ports) {
    const PortSpec port = TRY(PortSpec::parse(text));
    job.ports.push_back(TRY(forward_to(port, port.guest_port)));
  }
  return emulator::run(job);
}

}  // namespace mayfly::cli

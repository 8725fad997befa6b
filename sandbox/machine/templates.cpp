#include "sandbox/machine/templates.h"

#include <cpuid.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include <cmath>

#include "agent/protocol.h"
#include "lib/base/error_kind.h"
#include "lib/base/files.h"
#include "lib/base/random.h"
#include "lib/base/sha256.h"
#include "lib/base/version.h"
#include "lib/rules/spec.h"
#include "sandbox/execution.h"
#include "sandbox/machine/scratch.h"
#include "sandbox/machine/touched_pages.h"
#include "sandbox/machine/vm_start.h"
#include "sandbox/task_request.h"

namespace mayfly {
namespace {

using namespace std::chrono_literals;
using agent::Kind;

constexpr auto rehearsal_timeout = 30s;

std::string describe_file(const std::string& path) {
  struct stat status {};
  ::stat(path.c_str(), &status);
  return fmt::format("{} {}.{} {}.{}\n", status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
                     status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

// The model and its features, without what differs from core to core.
std::string describe_cpu() {
  std::string description;
  for (const unsigned leaf : {0x1U, 0x7U, 0xdU, 0x80000001U}) {
    unsigned a = 0, b = 0, c = 0, d = 0;
    __get_cpuid_count(leaf, 0, &a, &b, &c, &d);
    description += fmt::format("{:x} {:x} {:x} {:x}\n", a, leaf == 1 ? 0 : b, c, d);
  }
  return description;
}

std::string template_key(const StartRequest& request) {
  const Install& install = request.host.install;
  const Shape& shape = request.shape;
  utsname host_kernel{};
  ::uname(&host_kernel);
  const std::string files = describe_file(install.file("vmlinux")) +
                            describe_file(install.file("initramfs.cpio")) +
                            describe_file(install.program("mayfly-vmm"));
  return "v1-" + sha256(fmt::format("{}\n{}{}{}\n{}\n{}\n{} {}\n{}", MAYFLY_VERSION, files, describe_cpu(),
                                    host_kernel.release, kernel_arguments, request.image.id, shape.vcpus,
                                    shape.memory, shape.prewarm))
                     .substr(0, 32);
}

// The outcome's complaint starts with the end of what the script wrote.
Result<Outcome> run_script(Machine& machine, const rootfs::Image& image, Kind kind, const std::string& script,
                           Duration timeout) {
  std::string said;
  const auto keep_end = [&](Stream, std::string_view bytes, const WaitLimit&) -> Result<> {
    said.append(bytes).erase(0, said.size() - std::min<std::size_t>(said.size(), 1024));
    return {};
  };
  const auto execution =
      TRY(Execution::start(TRY(reach_agent(machine)), kind, script_request(image, script), after(timeout)));
  auto outcome = execution->wait(keep_end, [](agent::Limit) {});
  if (!outcome) return machine.explain(outcome.error());
  outcome->complaint.insert(0, said);
  return outcome;
}

Result<> warm_up(Machine& machine, const StartRequest& request) {
  if (request.shape.prewarm.empty()) {
    // An image need not have a shell.
    (void)run_script(machine, request.image, Kind::prewarm, rehearsal_script, rehearsal_timeout);
    return {};
  }
  const Outcome outcome =
      TRY(run_script(machine, request.image, Kind::prewarm, request.shape.prewarm, 10min));
  if (outcome.exit_code == 0) return {};
  const Failure failure =
      fail(ErrorKind::invalid, "--prewarm: the command ended with status {}", outcome.exit_code);
  return with_hint(with_field(failure, "prewarm"), outcome.complaint);
}

Result<> boot_and_save(const StartRequest& request, int folder) {
  const Fd state = TRY(open_at(folder, "state", O_RDWR | O_CREAT | O_EXCL));
  const Fd memory = TRY(open_at(folder, "memory", O_RDWR | O_CREAT | O_EXCL));
  // Pages of the memory file count against the cgroup that wrote them.
  const auto machine =
      TRY(launch_and_boot(request, TRY(LiveId::create(request.host.home)), request.shape.memory));
  TRY(warm_up(*machine, request));
  TRY(machine->pause());
  return machine->save(state.get(), memory.get());
}

// Takes a clone through a claim and a command, as every run will. Its network card leads nowhere.
Result<std::string> rehearse(const StartRequest& request, int folder) {
  const Home& home = request.host.home;
  Timings unused;
  const ReadyMachine clone =
      TRY(launch_and_restore({request.host, request.image, request.shape, request.notify, unused}, folder,
                             TRY(LiveId::create(home))));
  Machine& machine = *clone.machine;
  const Limits limits;
  TRY(machine.fill_drive("scratch", TRY(make_scratch_disk(home, limits.disk)).get()));
  const agent::Claim claim{.clock_ns = unix_time_ns(),
                           .seed = random_bytes(32),
                           .host_name = machine.id(),
                           .max_pids = limits.pids,
                           .network = {guest_address, link_prefix, gateway_address, gateway_address}};
  TRY(agent::ask(clone.channel.get(), Kind::claim, agent::encode(claim), after(rehearsal_timeout)));
  TRY(run_script(machine, request.image, Kind::exec, rehearsal_script, rehearsal_timeout));
  return list_touched_pages(machine, home, request.shape.memory);
}

// Boots a guest, warms its caches, saves it, and notes which pages a clone needs. The VMM that could write
// the folder's files is gone when this returns.
Result<> build_template(const StartRequest& request, const std::string& folder) {
  const Fd opened = TRY(open_file(folder, O_RDONLY | O_DIRECTORY));
  TRY(boot_and_save(request, opened.get()));
  TRY(write_file(folder + "/prefetch", ""));
  // Without the list, starts are only slower. A fault that matters comes again in the run, and is reported
  // there.
  return write_file(folder + "/prefetch", rehearse(request, opened.get()).value_or(""));
}

Result<Fd> find_template(const StartRequest& request, const Store& store, const std::string& key) {
  return store.find_or_build(key, [&](const std::string& folder) {
    auto built = build_template(request, folder);
    request.timings.mark("build template");
    return built;
  });
}

bool is_hosts_fault(const Error& error) {
  return is_shortage(error) || error.errnum == EAGAIN || error.errnum == ENOEXEC;
}

}  // namespace

Shape Shape::of(const Spec& spec) {
  return {static_cast<unsigned>(std::ceil(spec.limits.cpus)), spec.limits.memory / MiB * MiB, spec.prewarm};
}

std::uint64_t host_memory_for(const Shape& shape) { return shape.memory + shape.memory / 64 + 96 * MiB; }

Store template_store(const Home& home) { return {home.cache + "/templates", 4 * GiB}; }

Result<ReadyMachine> boot_machine(const StartRequest& request, LiveId id) {
  auto machine = TRY(launch_and_boot(request, std::move(id)));
  Fd channel = TRY(reach_agent(*machine));
  request.timings.mark("jail and boot");
  return ReadyMachine{std::move(machine), std::move(channel), "boot"};
}

Result<ReadyMachine> restore_machine(const StartRequest& request, LiveId id) {
  const Store store = template_store(request.host.home);
  const std::string key = template_key(request);
  Fd same_lock = TRY(duplicate(id.lock.get()));
  LiveId same_id{id.id, std::move(same_lock)};
  auto ready = launch_and_restore(request, TRY(find_template(request, store, key)).get(), std::move(id));
  if (ready || is_hosts_fault(ready.error())) return ready;

  store.drop(key);
  const Fd rebuilt = TRY(find_template(request, store, key));
  request.notify("warning: a template did not work, and was rebuilt: " + ready.error().message);
  return launch_and_restore(request, rebuilt.get(), std::move(same_id));
}

agent::Exec script_request(const rootfs::Image& image, const std::string& script) {
  return {.argv = {"/bin/sh", "-c", script}, .env = base_environment(image.config), .directory = "/"};
}

}  // namespace mayfly

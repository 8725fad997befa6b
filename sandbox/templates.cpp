#include "sandbox/templates.h"

#include <cpuid.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include <cmath>

#include "agent/protocol.h"
#include "base/sha256.h"
#include "base/version.h"
#include "sandbox/execution.h"
#include "sandbox/task_request.h"

namespace mayfly {
namespace {

using namespace std::chrono_literals;

// Probing for hardware that is not there, and every byte on the console, cost VM exits.
constexpr std::string_view kernel_arguments =
    "console=ttyS0 quiet loglevel=3 reboot=k panic=-1 pci=off no_timer_check tsc=reliable swiotlb=noforce "
    "rcupdate.rcu_expedited=1";

// How long a restored guest may take to answer before its template counts as bad.
constexpr auto answer_patience = 60s;

Result<std::unique_ptr<Machine>> launch(const StartRequest& request, LiveId id,
                                        std::uint64_t extra_memory = 0) {
  const Shape& shape = request.shape;
  return Machine::launch(request.host, std::move(id),
                         {.cpus = shape.vcpus + 1.0, .memory = host_memory_for(shape) + extra_memory});
}

Result<> add_drive(Machine& machine, const std::string& id, bool read_only,
                   const std::vector<int>& fds = {}) {
  return machine.call(
      {"PUT", "/drives/" + id,
       fmt::format(R"({{"drive_id":"{}","path_on_host":"{}","is_root_device":false,"is_read_only":{}}})", id,
                   fds.empty() ? "none:" : "fd:0", read_only),
       fds});
}

// virtio-mmio has no hotplug, so every sandbox has every device, empty until it is claimed.
Result<> add_devices(Machine& machine, const rootfs::Image& image) {
  TRY(add_drive(machine, "image", true, {image.disk.get()}));
  TRY(add_drive(machine, "scratch", false));
  for (std::size_t slot = 0; slot < agent::mount_slots; ++slot) {
    TRY(add_drive(machine, fmt::format("mount{}", slot), true));
  }
  const Fd listener = machine.take_vsock_listener();
  TRY(machine.call({"PUT", "/vsock", R"({"guest_cid":3,"uds_path":"fd:0"})", {listener.get()}}));
  TRY(machine.call(
      {"PUT", "/network-interfaces/eth0",
       fmt::format(R"({{"iface_id":"eth0","host_dev_name":"none:","guest_mac":"{}"}})", guest_mac)}));
  return machine.call({"PUT", "/entropy", "{}"});
}

Result<Fd> open_installed(const Install& install, const std::string& name) {
  auto file = open_file(install.file(name), O_RDONLY);
  if (!file)
    return with_hint(Failure(file.error()), "the installation is incomplete; `mayfly doctor` checks it");
  return file;
}

Result<> boot(Machine& machine, const StartRequest& request) {
  const Fd kernel = TRY(open_installed(request.host.install, "vmlinux"));
  const Fd initramfs = TRY(open_installed(request.host.install, "initramfs.cpio"));
  TRY(machine.call({"PUT", "/machine-config",
                    fmt::format(R"({{"vcpu_count":{},"mem_size_mib":{}}})", request.shape.vcpus,
                                request.shape.memory / MiB)}));
  TRY(machine.call({"PUT",
                    "/boot-source",
                    fmt::format(R"({{"kernel_image_path":"fd:0","initrd_path":"fd:1","boot_args":"{}"}})",
                                kernel_arguments),
                    {kernel.get(), initramfs.get()}}));
  TRY(add_devices(machine, request.image));
  TRY(machine.call({"PUT", "/actions", R"({"action_type":"InstanceStart"})"}));
  return machine.wait_for_agent();
}

Result<Fd> reach_agent(Machine& machine) {
  auto channel = machine.connect_to_agent(after(answer_patience));
  if (!channel) return machine.explain(channel.error());
  return channel;
}

Result<> prewarm(Machine& machine, const StartRequest& request) {
  std::string said;
  const auto keep_end = [&](Stream, std::string_view bytes, const Patience&) -> Result<> {
    said.append(bytes).erase(0, said.size() - std::min<std::size_t>(said.size(), 1024));
    return {};
  };
  const agent::Exec exec{.argv = {"/bin/sh", "-c", request.shape.prewarm},
                         .env = base_environment(request.image.config),
                         .directory = "/"};
  const auto execution =
      TRY(Execution::start(TRY(reach_agent(machine)), agent::Kind::prewarm, exec, after(10min)));
  const auto outcome = execution->wait(keep_end, [](agent::Limit) {});
  if (!outcome) return machine.explain(outcome.error());
  if (outcome->exit_code == 0) return {};
  return with_hint(fail("--prewarm: the command ended with status {}", outcome->exit_code),
                   said + outcome->complaint);
}

// The VMM that could write these files is gone before the store publishes them.
Result<> build_template(const StartRequest& request, const std::string& folder) {
  const Fd state = TRY(open_file(folder + "/state", O_RDWR | O_CREAT | O_EXCL));
  const Fd memory = TRY(open_file(folder + "/memory", O_RDWR | O_CREAT | O_EXCL));
  // Pages of the memory file count against the cgroup that wrote them.
  const auto machine = TRY(launch(request, TRY(LiveId::create(request.host.home)), request.shape.memory));
  TRY(boot(*machine, request));
  if (!request.shape.prewarm.empty()) TRY(prewarm(*machine, request));
  TRY(machine->call({"PATCH", "/vm", R"({"state":"Paused"})"}));
  return machine->call({"PUT",
                        "/snapshot/create",
                        R"({"snapshot_path":"fd:0","mem_file_path":"fd:1"})",
                        {state.get(), memory.get()}},
                       10min);
}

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

Result<Fd> find_template(const StartRequest& request, const Store& store, const std::string& key) {
  return store.find_or_build(key, [&](const std::string& folder) {
    auto built = build_template(request, folder);
    request.timings.mark("build template");
    return built;
  });
}

bool is_hosts_fault(const Error& error) {
  return error.code == EMFILE || error.code == ENFILE || error.code == ENOMEM || error.code == ENOSPC ||
         error.code == EAGAIN || error.code == ENOEXEC;
}

Result<ReadyMachine> restore(const StartRequest& request, int entry, LiveId id) {
  auto machine = TRY(launch(request, std::move(id)));
  const Fd state = TRY(open_at(entry, "state", O_RDONLY));
  const Fd memory = TRY(open_at(entry, "memory", O_RDONLY));
  const Fd listener = machine->take_vsock_listener();
  TRY(machine->call({"PUT",
                     "/snapshot/load",
                     R"({"snapshot_path":"fd:0","mem_backend":{"backend_type":"File","backend_path":"fd:1"},)"
                     R"("drive_overrides":[{"drive_id":"image","path_on_host":"fd:2"}],)"
                     R"("vsock_override":{"uds_path":"fd:3"},"resume_vm":true})",
                     {state.get(), memory.get(), request.image.disk.get(), listener.get()}}));
  request.timings.mark("jail and restore");
  Fd channel = TRY(reach_agent(*machine));
  request.timings.mark("reach agent");
  return ReadyMachine{std::move(machine), std::move(channel), "template"};
}

}  // namespace

Shape Shape::of(const Spec& spec) {
  return {static_cast<unsigned>(std::ceil(spec.limits.cpus)), spec.limits.memory, spec.prewarm};
}

std::uint64_t host_memory_for(const Shape& shape) { return shape.memory + shape.memory / 64 + 96 * MiB; }

Store template_store(const Home& home) { return {home.cache + "/templates", 4 * GiB}; }

Result<ReadyMachine> boot_machine(const StartRequest& request, LiveId id) {
  auto machine = TRY(launch(request, std::move(id)));
  TRY(boot(*machine, request));
  Fd channel = TRY(reach_agent(*machine));
  request.timings.mark("jail and boot");
  return ReadyMachine{std::move(machine), std::move(channel), "boot"};
}

Result<ReadyMachine> restore_machine(const StartRequest& request, LiveId id) {
  const Store store = template_store(request.host.home);
  const std::string key = template_key(request);
  LiveId same_id{id.id, TRY(duplicate(id.lock.get()))};
  auto ready = restore(request, TRY(find_template(request, store, key)).get(), std::move(id));
  if (ready || is_hosts_fault(ready.error())) return ready;

  store.drop(key);
  const Fd rebuilt = TRY(find_template(request, store, key));
  request.notify("warning: a template did not work, and was rebuilt: " + ready.error().message);
  return restore(request, rebuilt.get(), std::move(same_id));
}

}  // namespace mayfly

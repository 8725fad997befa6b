#include "sandbox/vm_start.h"

#include "agent/protocol.h"
#include "base/files.h"
#include "rules/spec.h"

namespace mayfly {
namespace {

using namespace std::chrono_literals;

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

}  // namespace

Result<Fd> reach_agent(Machine& machine) {
  auto channel = machine.connect_to_agent(after(answer_patience));
  if (!channel) return machine.explain(channel.error());
  return channel;
}

Result<std::unique_ptr<Machine>> launch_and_boot(const StartRequest& request, LiveId id,
                                                 std::uint64_t extra_memory) {
  auto machine = TRY(launch(request, std::move(id), extra_memory));
  TRY(boot(*machine, request));
  return machine;
}

Result<ReadyMachine> launch_and_restore(const StartRequest& request, int entry, LiveId id) {
  auto machine = TRY(launch(request, std::move(id)));
  const Fd state = TRY(open_at(entry, "state", O_RDONLY));
  const Fd memory = TRY(open_at(entry, "memory", O_RDONLY));
  const Fd prefetch = TRY(open_at(entry, "prefetch", O_RDONLY));
  const Fd listener = machine->take_vsock_listener();
  TRY(machine->call({"PUT",
                     "/snapshot/load",
                     R"({"snapshot_path":"fd:0","mem_backend":{"backend_type":"File","backend_path":"fd:1"},)"
                     R"("drive_overrides":[{"drive_id":"image","path_on_host":"fd:2"}],)"
                     R"("vsock_override":{"uds_path":"fd:3"},"prefetch_path":"fd:4","resume_vm":true})",
                     {state.get(), memory.get(), request.image.disk.get(), listener.get(), prefetch.get()}}));
  request.timings.mark("jail and restore");
  Fd channel = TRY(reach_agent(*machine));
  request.timings.mark("reach agent");
  return ReadyMachine{std::move(machine), std::move(channel), "template"};
}

}  // namespace mayfly

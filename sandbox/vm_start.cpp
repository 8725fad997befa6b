#include "sandbox/vm_start.h"

#include "agent/protocol.h"
#include "base/files.h"
#include "rules/spec.h"

namespace mayfly {
namespace {

using namespace std::chrono_literals;

// How long a restored guest may take to answer before its template counts as bad.
constexpr auto answer_timeout = 60s;

// virtio-mmio has no hotplug, so every sandbox has every device, empty until it is claimed.
Result<> add_devices(Machine& machine, const rootfs::Image& image) {
  using enum Machine::Access;
  TRY(machine.add_image_drive(image.disk));
  TRY(machine.add_drive("scratch", read_write));
  for (std::size_t slot = 0; slot < agent::mount_slots; ++slot) {
    TRY(machine.add_drive(fmt::format("mount{}", slot), read_only));
  }
  TRY(machine.add_vsock());
  TRY(machine.add_network_card(guest_mac));
  return machine.add_entropy();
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
  TRY(machine.set_size(request.shape.vcpus, request.shape.memory));
  TRY(machine.set_kernel(kernel.get(), initramfs.get(), kernel_arguments));
  TRY(add_devices(machine, request.image));
  TRY(machine.boot());
  return machine.wait_for_agent();
}

}  // namespace

Result<std::unique_ptr<Machine>> launch(const StartRequest& request, LiveId id, std::uint64_t extra_memory) {
  const Shape& shape = request.shape;
  return Machine::launch(request.host, std::move(id),
                         {.cpus = shape.vcpus + 1.0, .memory = host_memory_for(shape) + extra_memory});
}

Result<Fd> reach_agent(Machine& machine) {
  auto channel = machine.connect_to_agent(after(answer_timeout));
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
  Fd memory = TRY(open_at(entry, "memory", O_RDONLY));
  const Fd prefetch = TRY(open_at(entry, "prefetch", O_RDONLY));
  // Huge pages need the prefetch list, which keeps them away from the memory that every clone touches. The
  // list is still empty for the clone that is run to make it.
  std::string pages = TRY(read_to_end(prefetch.get(), MiB));
  const bool huge_pages = !pages.empty();
  TRY(machine->restore({state.get(), memory.get(), prefetch.get(), request.image.disk}, huge_pages));
  request.timings.mark("jail and restore");
  Fd channel = TRY(reach_agent(*machine));
  request.timings.mark("reach agent");
  return ReadyMachine{
      std::move(machine), std::move(channel), "template", {std::move(memory), std::move(pages)}};
}

}  // namespace mayfly

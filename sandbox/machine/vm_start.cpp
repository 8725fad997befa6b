#include "sandbox/machine/vm_start.h"

#include "agent/protocol.h"
#include "lib/base/files.h"
#include "lib/rules/spec.h"
#include "sandbox/machine/scratch.h"

namespace mayfly {
namespace {

using namespace std::chrono_literals;

// How long a restored guest may take to answer before its template counts as bad.
constexpr auto answer_timeout = 60s;

constexpr std::uint64_t sector_size = 512;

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
  TRY(machine.add_entropy());
  return machine.add_balloon();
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

Result<> give_scratch_disk(ReadyMachine& vm, const Home& home, std::uint64_t size) {
  Machine& machine = *vm.machine;
  const auto ask = [&](agent::Kind kind, std::string_view payload) -> Result<> {
    const auto done = agent::ask(TRY(reach_agent(machine)).get(), kind, payload, after(answer_timeout));
    return done ? done : machine.explain(done.error());
  };
  if (vm.scratch) TRY(ask(agent::Kind::unmount_scratch, {}));
  vm.scratch = TRY(make_scratch_disk(home, size));
  vm.scratch_size = size;
  TRY(machine.fill_drive("scratch", vm.scratch.get()));
  return ask(agent::Kind::mount_scratch, agent::encode(size / sector_size * sector_size));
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

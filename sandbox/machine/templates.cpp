#include "sandbox/machine/templates.h"

#include <cpuid.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include <cmath>

#include "lib/base/error_kind.h"
#include "lib/base/sha256.h"
#include "lib/base/version.h"
#include "sandbox/machine/template_building.h"
#include "sandbox/machine/vm_start.h"

namespace mayfly {
namespace {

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
  LiveId same_id{id.id, TRY(duplicate(id.lock.get()))};
  auto ready = launch_and_restore(request, TRY(find_template(request, store, key)).get(), std::move(id));
  if (ready || is_hosts_fault(ready.error())) return ready;

  store.drop(key);
  const Fd rebuilt = TRY(find_template(request, store, key));
  request.notify("warning: a template did not work, and was rebuilt: " + ready.error().message);
  return launch_and_restore(request, rebuilt.get(), std::move(same_id));
}

}  // namespace mayfly

#include "emulator/machine.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "lib/base/bytes.h"
#include "lib/base/files.h"
#include "lib/base/text.h"
#include "lib/base/unix_socket.h"
#include "lib/store/store.h"

namespace mayfly::emulator {
namespace {

// QEMU's descriptors, after its standard streams.
constexpr int first_port_fd = 3;
constexpr int initramfs_fd = first_port_fd + std::tuple_size_v<Ports>;
constexpr int state_fd = initramfs_fd + 1;
constexpr int monitor_fd = state_fd + 1;

// Every machine has at least this many 9p devices, used or not, so that one saved state fits most jobs.
// The time to boot grows with the square of their number.
constexpr std::size_t usual_shares = 16;
constexpr std::size_t max_shares = 200;
constexpr std::size_t first_share_slot = 4;
constexpr std::size_t functions_per_slot = 8;

constexpr std::uint64_t least_memory = 256 * MiB;
constexpr unsigned max_cpus = 32;

void add(std::vector<std::string>& argv, std::initializer_list<std::string> words) {
  argv.insert(argv.end(), words);
}

// In QEMU's option lists a comma is written twice.
std::string escape_commas(std::string_view text) {
  std::string escaped;
  for (const char c : text) escaped.append(c == ',' ? 2 : 1, c);
  return escaped;
}

std::size_t share_devices(const Machine::Setup& setup) { return std::max(usual_shares, setup.mounts.size()); }

// What the emulated kernel sees.
std::vector<std::string> hardware(const Machine::Setup& setup) {
  std::vector<std::string> argv = {"-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"};
  // With a thread per CPU, QEMU 7.2 runs stale code while the kernel patches itself.
  add(argv, {"-machine", "pc", "-accel", "tcg,thread=single", "-smp", std::to_string(setup.job.cpus)});
  // "max" has AMD-V. Five-level paging, protection keys and "fast" string moves are slow to emulate.
  add(argv, {"-cpu", "max,la57=off,pku=off,pks=off,erms=off", "-m", std::to_string(setup.job.memory / MiB)});
  // QEMU translates a program anew at each address that it runs at, hence norandmaps. Its CMPXCHG16B can
  // corrupt EFLAGS, so the kernel does without; vmm/emulated_cpu.cpp does the same for guests.
  add(argv, {"-append",
             "console=ttyS0 quiet panic=-1 mitigations=off init_on_alloc=0 rodata=off norandmaps "
             "clearcpuid=cx16"});
  add(argv, {"-device", "virtio-serial-pci,addr=2,max_ports=5"});
  for (int port = 0; port <= control_port; ++port) {
    add(argv, {"-device", fmt::format("virtserialport,chardev=port{},nr={}", port, port + 1)});
  }
  for (std::size_t index = 0; index < share_devices(setup); ++index) {
    add(argv, {"-device", fmt::format("virtio-9p-pci,fsdev={0},mount_tag={0},multifunction=on,addr={1:x}.{2}",
                                      share_tag(index), first_share_slot + index / functions_per_slot,
                                      index % functions_per_slot)});
  }
  return argv;
}

// What the devices lead to on the real host.
void add_backends(std::vector<std::string>& argv, const Machine::Setup& setup) {
  add(argv, {"-kernel", setup.install.file("emulator/vmlinuz")});
  add(argv, {"-initrd", fmt::format("/proc/self/fd/{}", initramfs_fd)});
  add(argv, {"-chardev", "file,id=console,path=/proc/self/fd/2,append=on", "-serial", "chardev:console"});
  for (int port = 0; port <= control_port; ++port) {
    add(argv, {"-chardev", fmt::format("socket,id=port{},fd={}", port, first_port_fd + port)});
  }
  const Mount unused{setup.install.file("emulator"), Mount::Kind::read_only};
  for (std::size_t index = 0; index < share_devices(setup); ++index) {
    const Mount& mount = index < setup.mounts.size() ? setup.mounts[index] : unused;
    add(argv, {"-fsdev", fmt::format("local,id={},security_model=none,multidevs=remap,readonly={},path={}",
                                     share_tag(index), mount.kind == Mount::Kind::writable ? "off" : "on",
                                     escape_commas(mount.is_file ? parent_path(mount.path) : mount.path))});
  }
  // The network card is always present, so that one saved state fits every job. With no backend it is dead.
  add(argv, {"-device", fmt::format("virtio-net-pci,addr=3,romfile={}",
                                    setup.job.needs_network_card() ? ",netdev=out" : "")});
  // A restricted network carries only the forwarded ports.
  std::string network = fmt::format("user,id=out,ipv6=off,restrict={}", setup.job.network ? "off" : "on");
  for (const Forward& port : setup.job.ports)
    network += fmt::format(",hostfwd=tcp:{}:{}-:{}", port.address, port.outer_port, port.inner_port);
  if (setup.job.needs_network_card()) add(argv, {"-netdev", network});
  if (setup.saved_state >= 0) add(argv, {"-incoming", fmt::format("fd:{}", state_fd)});
  if (setup.monitor >= 0) {
    add(argv, {"-chardev", fmt::format("socket,id=qmp,fd={}", monitor_fd), "-mon", "qmp,mode=control"});
  }
  add(argv, {"-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny"});
}

Result<> check_setup(const Machine::Setup& setup) {
  if (setup.job.memory < least_memory) return fail("the emulated host needs at least 256M of memory");
  if (setup.job.cpus < 1 || setup.job.cpus > max_cpus)
    return fail("the emulated host has 1 to {} CPUs", max_cpus);
  if (setup.mounts.size() > max_shares) {
    return fail("the emulated host takes {} shares, the system's included, not {}", max_shares,
                setup.mounts.size());
  }
  return {};
}

Result<std::string> find_qemu() {
  if (const auto path = find_program(qemu_name)) return *path;
  return with_hint(fail("cannot find {}", qemu_name), "install the qemu-system-x86 package");
}

Result<std::string> read_installed(const Install& install, const std::string& name) {
  auto content = read_file(install.file(name), 256 * MiB);
  if (!content) return with_hint(Failure(content.error()), install.how_to_repair());
  return content;
}

// The fixed archive and then one with only /init: see Linux's early-userspace/buffer-format.rst.
Result<Fd> make_initramfs(const Install& install) {
  const std::string early = TRY(read_installed(install, "emulator/early.cpio"));
  const std::string init = TRY(read_installed(install, own_program));
  std::string header =
      fmt::format("070701{0:08x}{1:08x}{0:016x}{2:08x}{0:08x}{3:08x}{0:032x}{4:08x}{0:08x}init", 0,
                  S_IFREG | 0755, 1, init.size(), sizeof "init");
  header.append(2, '\0');  // the name's end, and padding to four bytes
  Fd file = TRY(make_memory_file("initramfs"));
  const std::string padding(-init.size() % 4, '\0');
  for (const auto& part : {early, header, init, padding}) TRY(write_all(file.get(), part));
  return file;
}

// Part of the fingerprint, because a saved kernel has calibrated its clock to this processor's TSC.
std::string processor_model() {
  const std::string all = read_file("/proc/cpuinfo", 16 * MiB).value_or("");
  for (const auto line : split_lines(all)) {
    if (line.starts_with("model name")) return std::string(line);
  }
  return "";
}

std::string states_folder(const Install& install) { return install.file("emulator/booted"); }

Result<std::string> state_path(const Machine::Setup& setup) {
  return states_folder(setup.install) + "/" + TRY(Machine::fingerprint(setup));
}

// QMP runs commands in order, and reports the end of the migration as an event.
Result<> migrate_to(int monitor, int file, Deadline deadline) {
  const std::string commands = R"(
    {"execute": "qmp_capabilities"}
    {"execute": "getfd", "arguments": {"fdname": "state"}}
    {"execute": "migrate-set-capabilities", "arguments": {"capabilities": [{"capability": "events", "state": true}]}}
    {"execute": "migrate-set-parameters", "arguments": {"max-bandwidth": 10000000000}}
    {"execute": "migrate", "arguments": {"uri": "fd:state"}}
  )";
  TRY(send_all(monitor, commands, {&file, 1}, deadline));
  std::string said;
  const auto has_said = [&](const char* word) { return said.find(word) != std::string::npos; };
  while (!has_said(R"("completed")")) {
    std::array<char, 4096> chunk{};
    const std::size_t count = TRY(read_some(monitor, chunk, deadline));
    said.append(chunk.data(), count);
    if (count == 0 || has_said(R"("failed")") || has_said(R"("error")")) return fail("QEMU said {}", said);
  }
  return {};
}

Result<> boot_and_save(Machine::Setup setup, int file) {
  auto [monitor, far_end] = TRY(make_socket_pair());
  setup.monitor = far_end.get();
  Machine machine = TRY(Machine::start(setup));
  far_end.reset();
  const Ports ports = machine.take_ports();
  const Deadline deadline = after(boot_timeout);
  Message ready{};
  if (!read_exact(ports[control_port].get(), writable_bytes_of(ready), deadline)) {
    return machine.failure("the emulated host did not boot");
  }
  if (const auto saved = migrate_to(monitor.get(), file, deadline); !saved) {
    return machine.failure("cannot save the emulated host: " + saved.error().message);
  }
  TRY(check(::fdatasync(file), "cannot flush the saved state"));
  return {};
}

}  // namespace

Result<std::string> Machine::fingerprint(const Setup& setup) {
  struct stat qemu {};
  TRY(check(::stat(TRY(find_qemu()).c_str(), &qemu), "cannot examine {}", qemu_name));
  const std::string boot_files = TRY(read_installed(setup.install, "emulator/version"));
  const std::string init = TRY(read_installed(setup.install, own_program));
  const std::string everything = fmt::format("{} {} {} {} {} {}", qemu.st_size, qemu.st_mtime,
                                             processor_model(), join(hardware(setup), " "), boot_files, init);
  return fmt::format("{:016x}", std::hash<std::string>()(everything));
}

Result<Machine> Machine::start(const Setup& setup) {
  TRY(check_setup(setup));
  std::vector<std::string> argv = hardware(setup);
  add_backends(argv, setup);
  const std::string qemu = TRY(find_qemu());
  argv.insert(argv.begin(), {setup.install.file(own_program), "tie", std::to_string(::getpid()), qemu});

  Machine machine;
  machine.log_ = TRY(make_memory_file("console"));
  TRY(check(::fcntl(machine.log_.get(), F_SETFL, O_APPEND), "cannot set up the console"));
  std::vector<int> fds = {-1, machine.log_.get(), machine.log_.get()};
  Ports far_ends;
  for (int port = 0; port <= control_port; ++port) {
    std::tie(machine.ports_.at(port), far_ends.at(port)) = TRY(make_socket_pair());
    fds.push_back(far_ends.at(port).get());
  }
  const Fd initramfs = TRY(make_initramfs(setup.install));
  for (const int fd : {initramfs.get(), setup.saved_state, setup.monitor}) fds.push_back(fd);
  // The caller's environment may hold secrets, and its terminal's signals are for the command.
  machine.qemu_ =
      TRY(Process::spawn({.argv = argv, .fds = fds, .env = std::vector<std::string>(), .new_session = true}));
  return machine;
}

Failure Machine::failure(std::string message) const {
  constexpr off_t tail_size = 4096;
  constexpr std::size_t most_lines = 12;
  ::lseek(log_.get(), std::max<off_t>(::lseek(log_.get(), 0, SEEK_END) - tail_size, 0), SEEK_SET);
  const std::string tail = read_to_end(log_.get(), 16 * tail_size).value_or("");
  std::vector<std::string> lines;
  for (const auto line : split_lines(tail)) {
    if (!trim(line).empty() && !line.ends_with("has no peer")) lines.emplace_back(line);
  }
  const auto last = std::span(lines).last(std::min(lines.size(), most_lines));
  return Failure(Error{.message = std::move(message), .hint = join(last, "\n")});
}

Fd open_saved_state(const Machine::Setup& setup) {
  const auto path = state_path(setup);
  return Fd(path ? ::open(path->c_str(), O_RDONLY | O_CLOEXEC) : -1);
}

Result<> save_default_machine(const Install& install) {
  const Job job;
  const std::vector<Mount> no_mounts;
  const Machine::Setup setup{install, job, no_mounts};
  const std::string folder = states_folder(install);
  TRY(make_directories(folder, 0755));
  const Fd lock = TRY(make_locked_directory(folder));
  const std::string path = TRY(state_path(setup));
  if (exists(path)) return {};
  (void)write_all(STDERR_FILENO, "mayfly: booting the emulated host once, so that it starts quickly\n");
  const auto stale = TRY(list_directory(folder));
  for (const auto& name : stale) TRY(remove_tree(name, lock.get()));

  const std::string draft = folder + "/draft";
  const Fd file = TRY(open_file(draft, O_WRONLY | O_CREAT | O_EXCL, 0644));
  TRY(boot_and_save(setup, file.get()));
  TRY(check(::rename(draft.c_str(), path.c_str()), "cannot create {}", path));
  return {};
}

}  // namespace mayfly::emulator

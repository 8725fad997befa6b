#include "emulator/saved_state.h"

#include <unistd.h>

#include "lib/base/files.h"
#include "lib/base/unix_socket.h"
#include "lib/store/store.h"

namespace mayfly::emulator {
namespace {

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
  if (!read_exact(ports[control_port].get(), ready.storage(), deadline)) {
    return machine.failure("the emulated host did not boot");
  }
  if (const auto saved = migrate_to(monitor.get(), file, deadline); !saved) {
    return machine.failure("cannot save the emulated host: " + saved.error().message);
  }
  TRY(check(::fdatasync(file), "cannot flush the saved state"));
  return {};
}

}  // namespace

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

#include "emulator/init.h"

#include <linux/random.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/resource.h>
#include <termios.h>
#include <unistd.h>

#include "emulator/command.h"
#include "emulator/filesystems.h"
#include "lib/base/files.h"
#include "lib/base/process.h"
#include "lib/base/wire.h"

namespace mayfly::emulator {
namespace {

Result<> run_early(const std::string& stage) {
  TRY(run_for_output({"/early.sh", stage}));
  return {};
}

// The ports appear a moment after their driver does.
Result<Fd> open_port(int port) {
  const std::string path = fmt::format("/dev/vport0p{}", port + 1);
  while (!exists(path)) ::poll(nullptr, 0, 10);
  return open_file(path, O_RDWR);
}

// Until QEMU has said that a port is connected, a read finds it ended but a write waits.
// So each port that is read here is first written to.
Result<Ports> open_ports() {
  Ports ports;
  for (int port = 0; port <= control_port; ++port) ports.at(port) = TRY(open_port(port));
  for (const int port : {STDIN_FILENO, control_port}) {
    TRY(write_all(ports.at(port).get(), Message{Message::Kind::ready}.bytes()));
  }
  return ports;
}

// The saved state is taken while init waits here, so a resumed machine goes on from this point.
Result<LaunchRequest> receive_request(int control) {
  Message header{};
  TRY(read_exact(control, header.storage()));
  std::string bytes(header.value, '\0');
  TRY(read_exact(control, bytes));
  return wire::decode<LaunchRequest>(bytes);
}

// Machines resumed from one state would otherwise share its time and its random numbers.
Result<> catch_up(const LaunchRequest& request) {
  const timespec now{request.settings.clock_ns / std::nano::den, request.settings.clock_ns % std::nano::den};
  TRY(check(::clock_settime(CLOCK_REALTIME, &now), "cannot set the clock"));
  const Fd random = TRY(open_file("/dev/urandom", O_WRONLY));
  TRY(write_all(random.get(), request.seed));
  TRY(check(::ioctl(random.get(), RNDRESEEDCRNG), "cannot reseed the kernel"));
  return {};
}

Result<> serve() {
  TRY(check(::mount("dev", "/dev", "devtmpfs", 0, nullptr), "cannot mount /dev"));
  const rlimit systemds_open_files{1024, 524288};
  ::setrlimit(RLIMIT_NOFILE, &systemds_open_files);
  TRY(run_early("boot"));
  Ports ports = TRY(open_ports());
  const LaunchRequest request = TRY(receive_request(ports[control_port].get()));
  TRY(catch_up(request));
  if (request.settings.network) TRY(run_early("connect"));
  TRY(assemble_root(request));
  for (const auto& [path, content] : request.files) TRY(write_file(path, content, 0644));
  for (const Fd& port : ports) TRY(set_nonblocking(port.get()));
  Link link(std::move(ports));
  return run_command(request, link);
}

}  // namespace

// The caller shows the console's last lines when the machine stops.
void run_init() {
  report("init", serve().error());
  ::tcdrain(STDERR_FILENO);
  ::reboot(RB_AUTOBOOT);
  ::_exit(1);
}

}  // namespace mayfly::emulator

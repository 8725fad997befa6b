// A pool with no VMs, for tests that need thousands of sandboxes. These definitions take the place of those
// that start a VMM, call it, and save its memory. All else is the real pool.
//
// Guests and their snapshots lie in the folder `guests` beside the state folder. While that has a file named
// `disk-failed`, every machine reports that its scratch disk has failed. A guest whose own folder has a file
// named `deaf` takes no connection once it is restored, and with one named `mute` it fails the first request.
#include "sandbox/machine/machine.h"

#include <thread>

#include "lib/base/files.h"
#include "lib/base/random.h"
#include "lib/base/unix_socket.h"
#include "sandbox/checkpoint/layer_chain.h"
#include "sandbox/machine/vm_start.h"
#include "tests/stand_in/agent.h"

namespace mayfly {
namespace {

std::string guests_folder() { return parent_path(*environment_variable("MAYFLY_HOME")) + "/guests"; }

std::mutex guests_mutex;
std::map<const Machine*, std::shared_ptr<stand_in::Guest>> guests;

std::shared_ptr<stand_in::Guest> guest_of(const Machine* machine) {
  const std::lock_guard lock(guests_mutex);
  return guests.at(machine);
}

Result<> copy_folder(const std::string& from, const std::string& to) {
  TRY(run_for_output({"cp", "-aT", from, to}));
  return {};
}

}  // namespace

Result<Host> Host::open() {
  Host host{TRY(Install::find()), TRY(Home::open()), fail("this pool is a stand-in")};
  sweep_leftovers(host.home, host.cgroup_parent);
  return host;
}

Result<ReadyMachine> restore_machine(const StartRequest& request, LiveId id) {
  auto machine = TRY(launch(request, std::move(id)));
  Fd channel = TRY(reach_agent(*machine));
  return ReadyMachine{std::move(machine), std::move(channel), "template"};
}

// A process that ends with its lifeline stands for the jailer.
Result<std::unique_ptr<Machine>> Machine::launch(const Host& /*host*/, LiveId id,
                                                 const HostLimits& /*limits*/) {
  auto machine = std::make_unique<Machine>();
  const auto guest =
      std::make_shared<stand_in::Guest>(fmt::format("{}/{}-{}", guests_folder(), id.id, random_hex(4)));
  std::unique_lock lock(guests_mutex);
  guests[machine.get()] = guest;
  lock.unlock();
  machine->id_ = std::move(id);
  TRY(make_directories(guest->folder()));
  Pipe lifeline = TRY(make_pipe());
  Pipe console = TRY(make_pipe());
  machine->jailer_ = TRY(Process::spawn({.argv = {"cat"}, .fds = {lifeline.read_end.get(), -1, -1}}));
  machine->lifeline_ = std::move(lifeline.write_end);
  machine->console_ = std::make_unique<Console>(std::move(console.read_end));
  return machine;
}

Machine::~Machine() {
  kill();
  const std::lock_guard lock(guests_mutex);
  guests.erase(this);
}

void Machine::kill() {
  guest_of(this)->kill();
  const std::lock_guard lock(mutex_);
  lifeline_.reset();
}

Result<Fd> Machine::connect_to_agent(Deadline /*deadline*/) {
  const auto guest = guest_of(this);
  if (!guest->is_alive()) return Failure(Error{.message = "the stand-in was killed", .errnum = ECONNREFUSED});
  auto [ours, theirs] = TRY(make_socket_pair());
  TRY(set_nonblocking(ours.get()));
  std::thread(&stand_in::Guest::serve, guest, std::move(theirs)).detach();
  return std::move(ours);
}

Result<> Machine::fill_drive(const std::string& /*id*/, int /*file*/) { return {}; }

Result<> Machine::fill_mount_drive(std::size_t slot, int file, int /*read_marks*/) {
  const std::string folder = guest_of(this)->folder(), lower = fmt::format("{}/lower{}", folder, slot);
  if (exists(lower)) return {};
  Process extraction = TRY(Process::spawn(
      {.argv = {*find_program("fsck.erofs"), "--extract=" + lower, "--preserve-perms", "/proc/self/fd/3"},
       .fds = {-1, -1, 2, file}}));
  if (TRY(extraction.wait()) != 0) return fail("cannot unpack a mount");
  return copy_folder(lower, fmt::format("{}/merged{}", folder, slot));
}

Result<> Machine::fill_drive(const std::string& /*id*/, int /*file*/, const LayerFiles& /*layers*/) {
  return {};
}

Result<> Machine::pause() {
  guest_of(this)->set_paused(true);
  return {};
}

Result<> Machine::resume() {
  guest_of(this)->set_paused(false);
  return {};
}

Result<> Machine::load(const CheckpointFiles& files) {
  const auto guest = guest_of(this);
  TRY(copy_folder(TRY(read_to_end(files.state, PATH_MAX)), guest->folder()));
  if (exists(guest->folder() + "/deaf")) kill();
  return {};
}

Result<> Machine::limit_disk_rate(std::optional<std::uint64_t> /*read*/,
                                  std::optional<std::uint64_t> /*write*/) {
  return {};
}

Result<> Machine::limit_net_rate(std::optional<std::uint64_t> /*rate*/) { return {}; }

Result<> Machine::run_until(Deadline /*deadline*/) { return {}; }

std::optional<DriveFailure> Machine::failed_drive() {
  return exists(guests_folder() + "/disk-failed") ? std::optional(DriveFailure{"scratch", ENOSPC})
                                                  : std::nullopt;
}

namespace checkpoint {

Result<> LayerChain::prepare(const Vm& /*vm*/, const Home& /*home*/) { return {}; }

Result<> LayerChain::capture(const Vm& vm, Checkpoint& draft) {
  const std::string snapshot = fmt::format("{}/saved-{}", guests_folder(), draft.record.id);
  TRY(copy_folder(guest_of(&vm.machine)->folder(), snapshot));
  return draft.add(state_file, snapshot);
}

Result<> LayerChain::write_layers(Checkpoint& /*draft*/, const Store& /*store*/) { return {}; }

}  // namespace checkpoint
}  // namespace mayfly

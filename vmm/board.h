// The devices of one VM, their places on its buses, and the threads that serve them.
#pragma once

#include <list>

#include "devices/keyboard.h"
#include "devices/virtio_mmio.h"
#include "vmm/backings.h"
#include "vmm/console.h"
#include "vmm/kvm.h"
#include "vmm/threads.h"

namespace mayfly::vmm {

struct BoardState {
  devices::SerialState serial;
  std::vector<devices::VirtioState> virtio;
};

class Board {
 public:
  // Slots go to the drives, then the network interfaces, vsock, the entropy source and the balloon.
  static Result<std::unique_ptr<Board>> create(const Kvm& kvm, devices::GuestMemory memory,
                                               const VmConfig& config, Backings& backings);
  Board(const Kvm& kvm, devices::GuestMemory memory) : kvm_(kvm), memory_(memory) {}

  std::vector<Threads::Work> work();
  Console& console() { return *console_; }
  devices::Keyboard& keyboard() { return *keyboard_; }

  // For vCPU threads. Where there is no device, a read gives all ones and a write does nothing.
  std::uint8_t read_port(std::uint16_t port);
  std::optional<Ending> write_port(std::uint16_t port, std::uint8_t value);
  void read_memory(std::uint64_t address, std::span<char> data);
  void write_memory(std::uint64_t address, std::string_view data);

  // By position in the configuration.
  Result<> replace_disk(std::size_t drive, devices::Disk disk);
  Result<> plug_tap(std::size_t interface, Fd tap);
  void limit_drive(std::size_t drive, const devices::RateLimit& changes);
  void limit_interface(std::size_t interface, const devices::RateLimit& rx_changes,
                       const devices::RateLimit& tx_changes);

  void limit_all_drives(const DriveLimits& limits);

  // Gives the guest a new VM generation ID, on which Linux reseeds its random generator.
  void start_generation(bool announce);

  // While the threads are parked.
  Result<> flush_drives() const;
  std::vector<snapshot::Change> drive_changes() const;
  void forget_drive_changes();

  // Likewise. The keyboard's few bytes of state go to
  // a reserved place in the guest's memory, which is zero in a snapshot of a VM that had no keyboard.
  Result<BoardState> save();
  Result<> restore(const BoardState& state);

  // Members of a JSON object, one a device.
  std::string metrics();

 private:
  struct Worker {
    std::string name;
    unsigned kind;
    std::unique_ptr<EventLoop> loop;
    Fd wake;
    EventLoop::Watch watch;
    std::vector<devices::VirtioMmio*> transports;

    Result<> step() const;
  };

  struct Slot {
    std::string name;
    std::unique_ptr<devices::VirtioMmio> transport;
    bool has_doorbell = false;
  };

  Result<> add_devices(const VmConfig& config, Backings& backings);
  Result<Worker*> worker_named(const std::string& name, unsigned kind);
  Result<> add(std::string name, std::unique_ptr<devices::VirtioDevice> device, Worker& worker,
               bool is_backed);
  Result<> connect_doorbell(std::size_t slot);
  devices::VirtioMmio* transport_at(std::uint64_t address);

  const Kvm& kvm_;
  devices::GuestMemory memory_;
  std::unique_ptr<Console> console_;
  Fd keyboard_interrupt_;
  std::unique_ptr<devices::Keyboard> keyboard_;
  Fd generation_interrupt_;
  std::list<Worker> workers_;
  std::vector<Slot> slots_;
  std::vector<devices::Block*> blocks_;  // the slots own these
  std::vector<devices::Net*> nets_;
};

}  // namespace mayfly::vmm

// One jailed VMM process, and the ways to reach it: its API, its guest's agent and its cgroup.
//
// Its jail holds nothing but /dev/kvm. Every file goes in as a descriptor, and its two sockets have
// no name in any folder, so nothing else on the host can reach them and a crash leaves none behind.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "lib/base/json.h"
#include "lib/base/process.h"
#include "lib/policy/settings.h"
#include "rootfs/disk.h"
#include "sandbox/machine/console.h"
#include "sandbox/machine/host.h"
#include "sandbox/machine/leftovers.h"
#include "snapshot/ranges.h"

namespace mayfly {

struct HttpCall;

// What the host's cgroup holds the VMM to.
struct HostLimits {
  double cpus = 1;
  std::uint64_t memory = 0;
};

struct HostUsage {
  std::optional<std::uint64_t> cpu_ms;
  std::optional<std::uint64_t> peak_memory;
  bool throttled = false;
};

// A read or write that the host failed.
struct DriveFailure {
  std::string drive;
  int errnum = 0;
};

// A listening socket that can be reached only through `handle`.
struct HiddenSocket {
  static Result<HiddenSocket> create(const Home& home, const LiveId& owner);
  Result<Fd> connect() const;

  Fd listener;
  Fd handle;
};

// Descriptors, which stay the caller's.
struct SnapshotFiles {
  int state;
  int memory;
  int prefetch;               // the list of pages to map at once
  const rootfs::Disk& image;  // takes the place of the drive named "image"
};

// Parts of files that stand for the guest's memory, or lie over a drive.
struct LayerFiles {
  std::span<const Extent> extents;
  std::span<const Fd> files;
};

struct CheckpointFiles {
  int state;
  LayerFiles memory;
  std::string_view prefetch;
  const rootfs::Disk& image;
};

class Machine {
 public:
  enum class Access { read_only, read_write };

  // Returns once the jailer is started. Calls wait for the VMM.
  static Result<std::unique_ptr<Machine>> launch(const Host& host, LiveId id, const HostLimits& limits);

  // Kills the VM, and waits until its jail and cgroup are gone.
  ~Machine();

  // The same without the wait. Any thread may call it; whatever waits on the VM then fails.
  void kill();

  const std::string& id() const { return id_.id; }
  bool has_cgroup() const { return !cgroup_.empty(); }

  // Becomes readable when the VM has ended.
  int exit_event() const { return jailer_.exit_event(); }

  // Setting up a new VM and booting it. Every drive but the image starts empty, like the network card.
  Result<> set_size(unsigned vcpus, std::uint64_t memory);
  Result<> set_kernel(int kernel, int initramfs, std::string_view arguments);
  Result<> add_image_drive(const rootfs::Disk& disk);
  Result<> add_drive(const std::string& id, Access access);
  Result<> add_vsock();
  Result<> add_network_card(std::string_view mac);
  Result<> add_entropy();
  Result<> add_balloon();
  Result<> boot();

  // In place of all those: loads a snapshot and lets it run.
  Result<> restore(const SnapshotFiles& files, bool huge_pages);

  // Or loads a VM that was claimed, and leaves it paused. All its drives but the image are empty, and so is
  // its network card.
  Result<> load(const CheckpointFiles& files);

  // For a VM that has started. It must be paused before it is saved.
  Result<> fill_drive(const std::string& id, int file);
  Result<> fill_drive(const std::string& id, int file, const LayerFiles& layers);
  Result<> fill_mount_drive(std::size_t slot, int file, int read_marks);
  Result<> attach_tap(int tap);
  Result<> pause();
  Result<> resume();
  Result<> save(int state, int memory);

  // A diff has the pages that were written since tracking began or since the last diff, and those of `also`.
  Result<> track_dirty_pages(std::span<const Range> also);
  Result<> save_diff(int state, int memory, int changes);

  // Where the guest's memory is in the VMM's address space.
  Result<std::uint64_t> memory_address();

  // Once the VMM has answered a call.
  Result<pid_t> vmm_pid(const Home& home) const;

  Result<> wait_for_agent();
  Result<Fd> connect_to_agent(Deadline deadline);

  Result<> set_limits(const HostLimits& limits);
  Result<> set_cpu_weight(unsigned weight);
  HostUsage usage() const;

  // Until the next call, the cgroup allows this much beyond its limit. Files that the VMM writes count
  // against it.
  Result<> allow_extra_memory(std::uint64_t bytes);

  // Bytes a second in each direction, for all drives together and for the network card. Empty lifts a limit.
  Result<> limit_disk_rate(std::optional<std::uint64_t> read, std::optional<std::uint64_t> write);
  Result<> limit_net_rate(std::optional<std::uint64_t> rate);

  // The jailer stops the VM at this time, whatever this process is doing. A later call lets it go on.
  Result<> run_until(Deadline deadline);

  // The first that the VMM has reported. It reports one before the guest can act on it.
  std::optional<DriveFailure> failed_drive();

  // If the VM has ended, an error that says how, with the console's last lines; otherwise `symptom`.
  // Its errnum is ENOEXEC if the jailer could not start the VMM.
  Failure explain(const Error& symptom);

 private:
  Result<std::string> ask(const HttpCall& call, Duration timeout = std::chrono::seconds(60));
  Result<> call(std::string_view method, std::string_view target, const Json& body, std::vector<int> fds = {},
                Duration timeout = std::chrono::seconds(60));

  void read_complaints();

  LiveId id_;
  std::string cgroup_;
  bool limits_cpu_ = false;
  std::uint64_t memory_limit_ = 0;
  HiddenSocket api_;
  HiddenSocket vsock_;
  Fd complaints_;  // the jailer's and the VMM's stderr, apart from what the guest can write
  std::mutex mutex_;
  std::string complaint_;
  std::optional<DriveFailure> failed_drive_;
  Fd lifeline_;
  Fd stop_timer_;
  std::unique_ptr<Console> console_;
  Process jailer_;
};

}  // namespace mayfly

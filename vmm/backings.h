// The host's files, taps and sockets behind a VM, opened from the names in its configuration.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "devices/block.h"
#include "snapshot/output_file.h"
#include "vmm/config.h"

namespace mayfly::vmm {

// Removes a socket's file when destroyed, so that a request which fails leaves none behind.
struct RemoveSocketFile {
  void operator()(const std::string* path) const;
};

struct Listener {
  Fd socket;
  std::unique_ptr<const std::string, RemoveSocketFile> file;  // null if the socket was passed in
};

struct Backings {
  Result<Backings> duplicate() const;

  devices::Disk kernel;
  devices::Disk initrd;
  std::map<std::string, devices::Disk> disks;  // by drive id
  std::map<std::string, Fd> taps;              // by interface id
  Listener vsock;
};

// Opens what one request names: a path, or "fd:N" for a descriptor that it carried.
// `field` is for errors.
class Opener {
 public:
  explicit Opener(std::vector<Fd> passed = {}) : passed_(std::move(passed)) {}

  // A regular file or a block device.
  Result<devices::Disk> disk(std::string_view field, const std::string& name, bool writable = false);
  Result<devices::Disk> drive(const Drive& drive);
  Result<Fd> tap(const std::string& name);
  Result<Listener> vsock_listener(const std::string& name);
  Result<snapshot::OutputFile> output(std::string_view field, const std::string& name);

  // A file or a pipe that is appended to and never waited for.
  Result<Fd> sink(std::string_view field, const std::string& name);

  // Leaves `backings` as it was if it fails.
  Result<> boot_source(const BootSource& source, Backings& backings);

  Result<Backings> everything(const VmConfig& config);

 private:
  Result<Fd> file(const std::string& name, int flags);
  Result<Fd> take(const std::string& name);

  std::vector<Fd> passed_;
};

// Makes sure that a descriptor from outside is a listening socket, and makes it non-blocking.
Result<> adopt_listener(int socket);

// At least `into.size()` bytes must be there.
Result<> read_at(int file, std::uint64_t offset, std::span<char> into);

// These check the extents or the ranges that a request names. `size` is that of the memory or the drive.
Result<snapshot::Layers> open_layers(Opener& opener, const LayerPaths& paths, std::uint64_t size);
Result<std::vector<Range>> read_ranges(Opener& opener, const std::string& path, std::uint64_t size);

Result<snapshot::Mapping> map_read_marks(Opener& opener, const std::string& path, std::uint64_t drive_size);

}  // namespace mayfly::vmm

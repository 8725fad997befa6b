#include "vmm/backings.h"

#include <linux/if_tun.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "devices/vsock.h"
#include "lib/base/units.h"
#include "lib/base/unix_socket.h"

namespace mayfly::vmm {
namespace {

constexpr short tap_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR;

template <typename T>
Result<T> about(std::string_view field, Result<T> result) {
  if (!result) return in_context(field, result.error());
  return result;
}

Result<struct stat> inspect(const Fd& file, const std::string& name) {
  struct stat status {};
  // glibc's fstat() uses newfstatat, which could also look at any path.
  TRY(check(::syscall(SYS_fstat, file.get(), &status), "cannot inspect {}", name));
  return status;
}

// Refuses a path that holds anything but a regular file. Publishing the draft is a rename, which would
// replace a device or a socket. Over a folder it would fail, but perhaps only after the snapshot's other file
// had replaced a good one.
Result<snapshot::OutputFile> draft_for(const std::string& path) {
  if (const auto old = open_file(path, O_PATH); old && !S_ISREG(TRY(inspect(*old, path)).st_mode)) {
    return fail("{} is in the way, and is not a regular file", path);
  }
  return snapshot::OutputFile::draft(path);
}

Result<devices::Disk> measure(Fd file, const std::string& name) {
  const struct stat status = TRY(inspect(file, name));
  std::uint64_t size = status.st_size;
  if (S_ISBLK(status.st_mode)) {
    TRY(check(::ioctl(file.get(), BLKGETSIZE64, &size), "cannot measure {}", name));
  } else if (!S_ISREG(status.st_mode)) {
    return fail("{} is neither a regular file nor a block device", name);
  }
  return devices::Disk{std::move(file), size};
}

Result<Fd> open_tap(const std::string& name) {
  ifreq request{};
  if (name.empty() || name.size() >= IFNAMSIZ)
    return fail("a tap's name has 1 to {} characters", IFNAMSIZ - 1);
  name.copy(request.ifr_name, name.size());
  request.ifr_flags = tap_flags;
  Fd tap = TRY(open_file("/dev/net/tun", O_RDWR));
  TRY(check(::ioctl(tap.get(), TUNSETIFF, &request), "cannot attach to the tap {}", name));
  return tap;
}

Result<Fd> prepare_tap(Fd tap) {
  ifreq request{};
  TRY(check(::ioctl(tap.get(), TUNGETIFF, &request), "it is not an attached tap"));
  if ((request.ifr_flags & tap_flags) != tap_flags)
    return fail("a tap needs IFF_TAP, IFF_NO_PI and IFF_VNET_HDR");
  const int header_size = sizeof(devices::NetHeader);
  TRY(check(::ioctl(tap.get(), TUNSETVNETHDRSZ, &header_size), "cannot set the tap's header size"));
  TRY(set_nonblocking(tap.get()));
  return tap;
}

Result<Fd> copy_of(const Fd& fd) { return fd ? duplicate(fd.get()) : Fd(); }

Result<devices::Disk> copy_of(const devices::Disk& disk) {
  devices::Disk copy{TRY(copy_of(disk.file)), disk.size, {{}, disk.layers.extents}};
  for (const Fd& file : disk.layers.files) copy.layers.files.push_back(TRY(copy_of(file)));
  return copy;
}

// It subtracts, because start + size could wrap.
bool fits(std::uint64_t start, std::uint64_t size, std::uint64_t limit) {
  return (start | size) % page_size == 0 && size > 0 && start <= limit && size <= limit - start;
}

template <typename Entry>
Result<std::vector<Entry>> read_entries(Opener& opener, std::string_view field, const std::string& path,
                                        std::uint64_t most, std::uint64_t size) {
  const devices::Disk file = TRY(opener.disk(field, path));
  if (file.size % sizeof(Entry) != 0 || file.size / sizeof(Entry) > most)
    return fail("{}: expected at most {} entries of {} bytes", field, most, sizeof(Entry));
  std::vector<Entry> entries(file.size / sizeof(Entry));
  TRY(read_at(file.file.get(), 0, {reinterpret_cast<char*>(entries.data()), file.size}));
  for (std::uint64_t end = 0; const Entry& entry : entries) {
    if (entry.start < end || !fits(entry.start, entry.size, size))
      return fail("{}: the entry at {:#x} is out of order, out of range or not whole pages", field,
                  entry.start);
    end = entry.end();
  }
  return entries;
}

}  // namespace

void RemoveSocketFile::operator()(const std::string* path) const {
  ::unlink(path->c_str());
  delete path;
}

Result<Backings> Backings::duplicate() const {
  Backings copy;
  copy.kernel = TRY(copy_of(kernel));
  copy.initrd = TRY(copy_of(initrd));
  for (const auto& [id, disk] : disks) copy.disks[id] = TRY(copy_of(disk));
  for (const auto& [id, tap] : taps) copy.taps[id] = TRY(copy_of(tap));
  copy.vsock.socket = TRY(copy_of(vsock.socket));
  return copy;
}

Result<Fd> Opener::take(const std::string& name) {
  const auto index = parse_number<std::size_t>(std::string_view(name).substr(descriptor_prefix.size()));
  if (!index || *index >= passed_.size()) {
    return fail("{} is not one of the {} descriptors that came with the request", name, passed_.size());
  }
  if (!passed_[*index]) return fail("{} is named twice; pass the descriptor once for each use", name);
  return std::move(passed_[*index]);
}

Result<Fd> Opener::file(const std::string& name, int flags) {
  // O_NONBLOCK, or opening a named pipe could wait for ever.
  if (!name.starts_with(descriptor_prefix)) return open_file(name, flags | O_NONBLOCK | O_NOCTTY);
  Fd passed = TRY(take(name));
  const int has = TRY(check(::fcntl(passed.get(), F_GETFL), "cannot inspect {}", name));
  const int needs = flags & O_ACCMODE;
  if ((has & O_PATH) != 0 || ((has & O_ACCMODE) != O_RDWR && (has & O_ACCMODE) != needs)) {
    return fail("{} is not open for {}", name,
                needs == O_RDWR     ? "reading and writing"
                : needs == O_RDONLY ? "reading"
                                    : "writing");
  }
  if ((has & ~flags & O_APPEND) != 0 && needs != O_RDONLY) return fail("{} is open for appending", name);
  return passed;
}

Result<devices::Disk> Opener::disk(std::string_view field, const std::string& name, bool writable) {
  return about(field, measure(TRY(about(field, file(name, writable ? O_RDWR : O_RDONLY))), name));
}

Result<devices::Disk> Opener::drive(const Drive& drive) {
  if (drive.path == no_backing) return devices::Disk{};
  auto opened = TRY(disk(fmt::format("path_on_host of '{}'", drive.id), drive.path, !drive.is_read_only));
  if (drive.layers) opened.layers = TRY(open_layers(*this, *drive.layers, opened.size));
  return opened;
}

Result<Fd> Opener::tap(const std::string& name) {
  if (name == no_backing) return Fd();
  auto opened = name.starts_with(descriptor_prefix) ? take(name) : open_tap(name);
  return about("host_dev_name", std::move(opened).and_then(prepare_tap));
}

Result<Listener> Opener::vsock_listener(const std::string& name) {
  if (name.starts_with(descriptor_prefix)) {
    Fd socket = TRY(about("uds_path", take(name)));
    TRY(about("uds_path", adopt_listener(socket.get())));
    return Listener{std::move(socket)};
  }
  if (name.size() > devices::max_vsock_path_size) {
    return fail("uds_path: it is longer than {} bytes", devices::max_vsock_path_size);
  }
  Listener listener{TRY(about("uds_path", listen_unix(name)))};
  listener.file.reset(new std::string(name));
  return listener;
}

Result<snapshot::OutputFile> Opener::output(std::string_view field, const std::string& name) {
  if (!name.starts_with(descriptor_prefix)) return about(field, draft_for(name));
  devices::Disk passed = TRY(about(field, measure(TRY(about(field, file(name, O_WRONLY))), name)));
  if (passed.size != 0) return fail("{}: {} is not empty", field, name);
  return snapshot::OutputFile(std::move(passed.file));
}

Result<Fd> Opener::sink(std::string_view field, const std::string& name) {
  // A path is opened for reading as well, because opening a named pipe only for writing fails if it has no
  // reader.
  const int access = name.starts_with(descriptor_prefix) ? O_WRONLY : O_RDWR;
  Fd opened = TRY(about(field, file(name, access | O_CREAT | O_APPEND)));
  TRY(set_nonblocking(opened.get()));
  return opened;
}

Result<> Opener::boot_source(const BootSource& source, Backings& backings) {
  devices::Disk kernel = TRY(disk("kernel_image_path", source.kernel_image_path));
  devices::Disk initrd;
  if (source.initrd_path) initrd = TRY(disk("initrd_path", *source.initrd_path));
  backings.kernel = std::move(kernel);
  backings.initrd = std::move(initrd);
  return {};
}

Result<Backings> Opener::everything(const VmConfig& config) {
  Backings backings;
  if (config.boot_source) TRY(boot_source(*config.boot_source, backings));
  for (const Drive& each : config.drives) backings.disks[each.id] = TRY(drive(each));
  for (const Interface& each : config.interfaces) backings.taps[each.id] = TRY(tap(each.host_dev_name));
  if (config.vsock) backings.vsock = TRY(vsock_listener(config.vsock->uds_path));
  return backings;
}

Result<> adopt_listener(int socket) {
  int listens = 0;
  socklen_t size = sizeof listens;
  if (::getsockopt(socket, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size) < 0 || listens == 0) {
    return fail("the descriptor is not a listening socket");
  }
  return set_nonblocking(socket);
}

Result<> read_at(int file, std::uint64_t offset, std::span<char> into) {
  while (!into.empty()) {
    const iovec buffer{into.data(), into.size()};  // pread() would be one more system call in the filter
    const ssize_t count =
        TRY(check(TEMP_FAILURE_RETRY(::preadv(file, &buffer, 1, static_cast<off_t>(offset))), "cannot read"));
    if (count == 0) return fail("the file is truncated");
    into = into.subspan(count);
    offset += count;
  }
  return {};
}

Result<std::optional<LayerPaths>> parse_layer_paths(JsonObject& fields, const std::string& key) {
  const Json* section = fields.find(key);
  if (section == nullptr) return std::nullopt;
  JsonObject layers(*section, key);
  layers.require({"extents_path", "file_paths"});
  LayerPaths paths{layers.text("extents_path").value_or(""), layers.texts("file_paths")};
  TRY(layers.finish());
  return paths;
}

Result<snapshot::Layers> open_layers(Opener& opener, const LayerPaths& paths, std::uint64_t size) {
  snapshot::Layers layers;
  layers.extents =
      TRY(read_entries<Extent>(opener, "extents_path", paths.extents, snapshot::max_extents, size));
  std::vector<std::uint64_t> sizes;
  for (const auto& path : paths.files) {
    devices::Disk file = TRY(opener.disk("file_paths", path));
    sizes.push_back(file.size);
    layers.files.push_back(std::move(file.file));
  }
  for (const Extent& extent : layers.extents) {
    if (extent.file >= sizes.size() || !fits(extent.offset, extent.size, sizes[extent.file]))
      return fail("extents_path: the entry at {:#x} names bytes that no file has", extent.start);
  }
  return layers;
}

Result<std::vector<Range>> read_ranges(Opener& opener, const std::string& path, std::uint64_t size) {
  return read_entries<Range>(opener, "ranges_path", path, size / page_size, size);
}

Result<snapshot::Mapping> map_read_marks(Opener& opener, const std::string& path, std::uint64_t drive_size) {
  const devices::Disk marks = TRY(opener.disk("read_marks_path", path, true));
  const std::uint64_t needed = drive_size / page_size / 8 + 1;
  if (marks.size < needed) return fail("read_marks_path: this drive needs a file of {} bytes", needed);
  return about("read_marks_path", snapshot::Mapping::shared(marks.file.get(), needed));
}

}  // namespace mayfly::vmm

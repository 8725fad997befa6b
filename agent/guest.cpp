#include "agent/guest.h"

#include <linux/random.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <cmath>
#include <thread>

#include "agent/cgroups.h"
#include "agent/clock.h"
#include "agent/file_requests.h"
#include "agent/local_layer.h"
#include "agent/mounting.h"
#include "agent/mounts/changes.h"
#include "agent/network.h"
#include "agent/relay.h"
#include "agent/root_stream.h"
#include "agent/transfer.h"
#include "agent/trust.h"
#include "lib/base/files.h"
#include "lib/base/units.h"

namespace mayfly::agent {
namespace {

Result<> mount_kernel_filesystems() {
  constexpr unsigned long inert = MS_NOSUID | MS_NODEV | MS_NOEXEC;
  TRY(mount_new("proc", "proc", "/proc", inert));
  TRY(mount_new("sysfs", "sysfs", "/sys", inert));
  TRY(mount_new("devtmpfs", "dev", "/dev", MS_NOSUID));
  TRY(mount_new("devpts", "devpts", "/dev/pts", MS_NOSUID | MS_NOEXEC, "gid=5,mode=620,ptmxmode=666"));
  TRY(mount_new("mqueue", "mqueue", "/dev/mqueue", inert));
  for (const auto& [link, target] : {std::pair("/dev/fd", "/proc/self/fd"),
                                     {"/dev/stdin", "fd/0"},
                                     {"/dev/stdout", "fd/1"},
                                     {"/dev/stderr", "fd/2"}}) {
    TRY(check(::symlink(target, link), "cannot create {}", link));
  }
  return {};
}

constexpr std::pair<const char*, const char*> sysctls[] = {
    // Under Docker the machine is larger than the limit, so an allocation succeeds and the process is killed
    // when it touches too much. Here the machine is the limit, and the kernel would refuse in silence.
    {"vm/overcommit_memory", "1"},

    // The kernel scales these to its memory, or keeps an old default. The sandbox's own limits bound them.
    {"vm/max_map_count", "1048576"},
    {"fs/file-max", "9223372036854775807"},
    {"fs/inotify/max_user_watches", "1048576"},
    {"fs/inotify/max_user_instances", "8192"},
    {"kernel/pid_max", "4194304"},
    {"kernel/threads-max", "4194304"},

    // Docker lets any user ping, and listen on any port.
    {"net/ipv4/ping_group_range", "0 2147483647"},
    {"net/ipv4/ip_unprivileged_port_start", "0"},
};

Result<> set_limit(int resource, rlimit limit, std::string_view what) {
  TRY(check(::setrlimit(resource, &limit), "cannot raise the limit on {}", what));
  return {};
}

// For huge pages' sake the kernel holds back up to a twentieth of its memory, which the task could then not
// use. This is the reserve that it keeps without them: see calculate_min_free_kbytes() in mm/page_alloc.c.
Result<> shrink_reserve() {
  struct sysinfo machine {};
  TRY(check(::sysinfo(&machine), "cannot read the size of memory"));
  const std::uint64_t total_kib = machine.totalram * machine.mem_unit / KiB;
  return write_file("/proc/sys/vm/min_free_kbytes",
                    std::to_string(std::lround(std::sqrt(16 * static_cast<double>(total_kib)))));
}

// Makes the settings that a distribution's init and Docker would have made before a program starts: the
// sysctls, the resource limits that tasks inherit, and the devices' modes. Needs /proc and /dev.
Result<> apply_settings() {
  for (const auto& [name, value] : sysctls) TRY(write_file(fmt::format("/proc/sys/{}", name), value));
  TRY(shrink_reserve());
  TRY(set_limit(RLIMIT_NOFILE, {65536, 1048576}, "open files"));
  TRY(set_limit(RLIMIT_NPROC, {RLIM_INFINITY, RLIM_INFINITY}, "processes"));
  TRY(set_limit(RLIMIT_SIGPENDING, {65536, 65536}, "pending signals"));
  for (const char* device : {"/dev/fuse", "/dev/net/tun"}) {
    TRY(check(::chmod(device, 0666), "cannot open {} to every user", device));
  }
  // Programs take this device as a sign that they can use vsock, which only the agent can, and which needs no
  // device. CPython's test_socket waits for ever if it finds one.
  TRY(check(::unlink("/dev/vsock"), "cannot remove /dev/vsock"));
  return {};
}

// A task that hogs memory or forks without end must not keep the agent from reporting it.
Result<> outrank_tasks() {
  TRY(check(::setpriority(PRIO_PROCESS, 0, -20), "cannot raise the agent's priority"));
  return write_file("/proc/self/oom_score_adj", "-1000");
}

// Stops the kernel's periodic work, which would wake an idle sandbox. Write-back is not needed, since the
// disk is thrown away. The entropy device, which the kernel would read every minute, is needed only for the
// boot, since the claim brings a new seed.
Result<> stop_periodic_work() {
  TRY(write_file("/proc/sys/vm/dirty_writeback_centisecs", "0"));
  TRY(write_file("/proc/sys/vm/compaction_proactiveness", "0"));
  const std::string driver = "/sys/bus/virtio/drivers/virtio_rng";
  const auto entries = TRY(list_directory(driver));
  for (const auto& name : entries) {
    if (name.starts_with("virtio")) TRY(write_file(driver + "/unbind", name));
  }
  return {};
}

// Clones of a template start with the same random state. This gives each its own before any task can read it.
Result<> reseed(const std::string& seed) {
  struct {
    int bits = 256;
    int size = 32;
    std::array<char, 32> bytes{};
  } entropy;
  if (seed.copy(entropy.bytes.data(), entropy.bytes.size()) < entropy.bytes.size())
    return fail("the seed is short");
  const Fd random = TRY(open_file("/dev/urandom", O_WRONLY));
  TRY(check(::ioctl(random.get(), RNDADDENTROPY, &entropy), "cannot add entropy"));
  TRY(check(::ioctl(random.get(), RNDRESEEDCRNG), "cannot reseed the kernel"));
  return {};
}

Result<> take_identity(const Claim& claim) {
  TRY(set_clock(claim.clock_ns));
  TRY(reseed(claim.seed));
  TRY(check(::sethostname(claim.host_name.data(), claim.host_name.size()), "cannot set the host name"));
  return {};
}

// A bundle with only the sandbox's CA in it would shut out every host whose TLS passes through.
Result<> add_host_roots(int socket, Network& network) {
  TRY(send_frame(socket, Kind::need_roots));
  network.ca_certificate.insert(0, TRY(FrameReader(max_request_size).read(socket)).payload);
  return {};
}

// The local layer cannot change under a mounted overlay, so these files are written as a task would write
// them.
Result<> set_network(int socket, Network network) {
  TRY(bring_up_ethernet(network));
  TRY(write_in_root("/etc/resolv.conf", "nameserver " + network.nameserver + "\n"));
  if (!network.ca_certificate.empty()) {
    if (!root_has_roots()) TRY(add_host_roots(socket, network));
    TRY(trust(network.ca_certificate, read_in_root, write_in_root));
  }
  return send_frame(socket, Kind::done);
}

}  // namespace

Result<> Guest::become_ready() {
  ::umask(0);
  TRY(mount_kernel_filesystems());
  TRY(outrank_tasks());
  TRY(apply_settings());
  TRY(stop_periodic_work());
  reclaimer_ = TRY(Reclaimer::create());
  TRY(mount_drive(image_drive, "erofs", image_folder, MS_RDONLY));
  TRY(bring_up_loopback());
  tasks_ = TRY(make_tasks_cgroup());
  return {};
}

Result<> Guest::claim(int socket, Claim claim) {
  if (claim.version != protocol_version)
    return fail("the host speaks version {} of the protocol, and the agent {}", claim.version,
                protocol_version);
  TRY(take_identity(claim));
  user_ = TRY(resolve_user(claim.user, read_from_image("/etc/passwd"), read_from_image("/etc/group")));
  if (claim.network.address.empty()) {
    lookups_ = TRY(watch_lookups());
  } else {
    TRY(bring_up_ethernet(claim.network));
  }
  if (!claim.network.ca_certificate.empty() && !image_has_roots()) TRY(add_host_roots(socket, claim.network));
  certificates_ = claim.network.ca_certificate;
  if (!has_scratch_) TRY(mount_scratch());
  root_ = TRY(enter_root(claim, user_));
  TRY(limit_tasks(tasks_.get(), claim.max_pids));
  claimed_ = true;
  return {};
}

void Guest::keep_reclaiming() {
  for (;;) {
    std::this_thread::sleep_for(Reclaimer::interval);
    if (claimed_) reclaimer_.step(root_.image.upper.get());
  }
}

// The tasks were frozen when the parent was saved, and go on only once the copy is a machine of its own.
Result<> Guest::renew(int socket, const Claim& claim) {
  TRY(take_identity(claim));
  TRY(renew_identity(root_, claim.host_name));
  TRY(limit_pids(tasks_.get(), claim.max_pids));
  if (!claim.network.address.empty()) reset_connections_from(claim.network.address);
  TRY(set_frozen(tasks_.get(), false));
  TRY(send_frame(socket, Kind::done));
  return follow_deadline(socket, tasks_.get());
}

// The mount namespace is this thread's alone and goes with it. The image's pages stay in memory.
Result<> Guest::prewarm(int socket, const Exec& exec) const {
  TRY(check(::unshare(CLONE_FS | CLONE_NEWNS), "cannot create a mount namespace"));
  TRY(mount_new("tmpfs", "scratch", scratch_folder));
  for (const char* path : {"/etc/passwd", "/etc/group"}) read_from_image(path);
  // The dummy certificate makes the agent read the image's CA bundle, so that it is already in memory when a
  // sandbox with secrets needs it.
  TRY(enter_root(Claim{.host_name = "mayfly", .network = {.ca_certificate = "\n"}}, User{}));
  return run_and_relay({socket, exec, tasks_.get()}, User{});
}

// The root's own files are read, since a task may have added the user.
Result<User> Guest::user_named(const std::string& name) const {
  if (name.empty()) return user_;
  return resolve_user(name, read_in_root("/etc/passwd"), read_in_root("/etc/group"));
}

Result<const Overlay*> Guest::overlay_of(std::size_t slot) const {
  if (slot >= root_.mounts.size() || !root_.mounts[slot].merged) return fail("mount {} cannot change", slot);
  return &root_.mounts[slot];
}

Result<> Guest::run_command(int socket, const Exec& exec) {
  const User user = TRY(user_named(exec.user));
  RelayRequest request{socket, exec, tasks_.get(), lookups_.get()};
  if (exec.id.empty()) return run_and_relay(request, user);
  const auto command = TRY(commands_.add(exec));
  request.command = command.get();
  auto ran = exec.cell ? contexts_.run_cell(request, user) : run_and_relay(request, user);
  command->end({});
  return ran;
}

Result<> Guest::serve_claimed(int socket, const Frame& request) {
  switch (request.kind) {
    case Kind::exec: return run_command(socket, TRY(decode<Exec>(request.payload)));
    case Kind::attach: return commands_.attach(socket, TRY(decode<Attach>(request.payload)));
    case Kind::adopt: return commands_.adopt(socket, request.payload);
    case Kind::list_contexts: return contexts_.list(socket);
    case Kind::drop_context: TRY(contexts_.drop(request.payload)); return send_frame(socket, Kind::done);
    case Kind::connect: return carry_inbound(socket, TRY(decode<std::uint16_t>(request.payload)));
    case Kind::set_network: return set_network(socket, TRY(decode<Network>(request.payload)));
    case Kind::watch: return watch_files(socket, TRY(decode<FileRequest>(request.payload)));
    case Kind::file_request: {
      const auto asked = TRY(decode<FileRequest>(request.payload));
      return serve_file_request(socket, asked, TRY(user_named(asked.user)));
    }
    case Kind::get_file: return send_file(socket, request.payload);
    case Kind::put_file: {
      const auto file = TRY(decode<PutFile>(request.payload));
      return receive_file(socket, file, TRY(user_named(file.user)));
    }
    case Kind::get_tree: return send_tree(socket, request.payload);
    case Kind::update: {
      const auto target = TRY(decode<UpdateTarget>(request.payload));
      if (!target.mount) return receive_update(socket, target, -1, nullptr, user_);
      const Overlay& overlay = *TRY(overlay_of(*target.mount));
      return receive_update(socket, target, overlay.merged.get(), overlay.moves.get(), user_);
    }
    case Kind::root:
      return stream_root(root_.image.merged.get(), root_.image.upper.get(), socket, certificates_);
    case Kind::stop_tasks: TRY(empty_cgroup(tasks_.get())); return send_frame(socket, Kind::done);
    case Kind::freeze:
    case Kind::thaw:
      TRY(set_frozen(tasks_.get(), request.kind == Kind::freeze));
      return send_frame(socket, Kind::done);
    case Kind::renew: return renew(socket, TRY(decode<Claim>(request.payload)));
    case Kind::set_clock:
      TRY(follow_host_time(TRY(decode<HostTime>(request.payload))));
      return send_frame(socket, Kind::done);
    case Kind::count_activity: {
      std::vector<int> layers;
      layers.reserve(root_.mounts.size());
      for (const Overlay& overlay : root_.mounts) layers.push_back(overlay.upper.get());
      return send_frame(socket, Kind::entry, encode(TRY(activity_.count(layers))));
    }
    case Kind::some_changes: {
      const auto asked = TRY(decode<SomeChangesRequest>(request.payload));
      const Overlay& overlay = *TRY(overlay_of(asked.mount));
      const LeftOut left_out = TRY(LeftOut::decode(asked.left_out));
      TRY(activity_.leave_out(asked.mount, overlay.upper.get(), left_out));
      return stream_changes(overlay.merged.get(), overlay.lower.get(), overlay.upper.get(), socket,
                            asked.known, left_out, asked.names_only, overlay.moves.get());
    }
    default: return fail("the host sent a request out of turn");
  }
}

Result<> Guest::serve_ready(int socket, const Frame& request) {
  switch (request.kind) {
    case Kind::prewarm: return prewarm(socket, TRY(decode<Exec>(request.payload)));
    case Kind::mount_scratch:
      TRY(mount_scratch(TRY(decode<std::uint64_t>(request.payload))));
      has_scratch_ = true;
      return send_frame(socket, Kind::done);
    case Kind::unmount_scratch:
      TRY(check(::umount(scratch_folder.c_str()), "cannot unmount the scratch disk"));
      has_scratch_ = false;
      return send_frame(socket, Kind::done);
    case Kind::claim:
      TRY(claim(socket, TRY(decode<Claim>(request.payload))));
      TRY(send_frame(socket, Kind::done));
      return follow_deadline(socket, tasks_.get());
    default: return fail("the sandbox is not claimed");
  }
}

Result<> Guest::serve(int socket) {
  const Frame request = TRY(FrameReader(max_request_size).read(socket));
  auto served = claimed_ ? serve_claimed(socket, request) : serve_ready(socket, request);
  // An unframed stream has no place for a failure, so it goes to the console.
  if (served || request.kind == Kind::some_changes || request.kind == Kind::root) return served;
  const Error& error = served.error();
  return send_frame(socket, Kind::failure,
                    encode(Fault{error.message.substr(0, 4096), error.errnum, error.kind}));
}

}  // namespace mayfly::agent

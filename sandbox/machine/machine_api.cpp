// The part of Machine that speaks the VMM's API. "fd:N" in a request names the Nth descriptor sent with it.

#include <sys/mman.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "agent/protocol.h"
#include "lib/base/error_kind.h"
#include "lib/base/json.h"
#include "lib/base/units.h"
#include "lib/http/client_connection.h"
#include "sandbox/machine/machine.h"

namespace mayfly {
namespace {

using namespace std::chrono_literals;

// The bucket holds a tenth of a second's worth, which is all that a task can save up. One of size 0 is none.
Json rate_limiter(std::optional<std::uint64_t> bytes_a_second) {
  return {{"bandwidth", {{"size", bytes_a_second.value_or(0) / 10}, {"refill_time", 100}}}};
}

template <typename Entry>
Result<Fd> file_of(std::span<const Entry> list) {
  return make_memory_file("list", {reinterpret_cast<const char*>(list.data()), list.size_bytes()});
}

// Adds the descriptor to those of a request, and returns its name there.
std::string pass(int file, std::vector<int>& fds) {
  fds.push_back(file);
  return fmt::format("fd:{}", fds.size() - 1);
}

Json pass_layers(int extents, std::span<const Fd> files, std::vector<int>& fds) {
  Json paths = Json::array();
  for (const Fd& file : files) paths.push_back(pass(file.get(), fds));
  return {{"extents_path", pass(extents, fds)}, {"file_paths", paths}};
}

// A drive's fields for a read-only disk. `made` keeps the files that are made for the request.
Result<Json> pass_disk(const std::string& id, const rootfs::Disk& disk, std::vector<int>& fds,
                       std::vector<Fd>& made) {
  Json drive{{"drive_id", id}};
  if (disk.is_one_file()) {
    drive["path_on_host"] = pass(disk.files[0].get(), fds);
  } else {
    // The layer files lie over zeros, which are sealed so that a VMM that is taken over cannot fill them.
    const int zeros = made.emplace_back(::memfd_create("zeros", MFD_CLOEXEC | MFD_ALLOW_SEALING)).get();
    if (zeros < 0 || ::ftruncate(zeros, static_cast<off_t>(disk.map.size)) != 0 ||
        ::fcntl(zeros, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW) != 0)
      return fail_errno("cannot create a memory file");
    drive["path_on_host"] = pass(zeros, fds);
    drive["layers"] =
        pass_layers(made.emplace_back(TRY(file_of(std::span(disk.map.extents)))).get(), disk.files, fds);
  }
  return Result<Json>(tl::in_place, std::move(drive));
}

}  // namespace

Result<> Machine::call(std::string_view method, std::string_view target, const Json& body,
                       std::vector<int> fds, Duration timeout) {
  TRY(ask({method, target, dump_json(body), std::move(fds)}, timeout));
  return {};
}

Result<std::string> Machine::ask(const HttpCall& call, Duration timeout) {
  // A guest that has taken over the VMM must not make us hold or wait for an endless answer.
  constexpr std::size_t max_answer = 4 * KiB;
  const Deadline deadline = after(timeout);
  std::string answer;
  const auto status = [&]() -> Result<int> {
    ClientConnection vmm(std::make_unique<ByteStream>(TRY(api_.connect())));
    TRY(vmm.send_request(call, deadline));
    for (std::string_view chunk; !(chunk = TRY(vmm.read_chunk({deadline}))).empty();) {
      if (answer.append(chunk).size() > max_answer) return fail("the reply is over {} bytes", max_answer);
    }
    return vmm.head().status;
  }();
  if (!status)
    return explain(
        of_kind(ErrorKind::internal, in_context(fmt::format("the VMM's {}", call.target), status.error()))
            .value());
  if (*status / 100 != 2) return fail("the VMM refused {}: {}", call.target, answer);
  return answer;
}

Result<> Machine::set_size(unsigned vcpus, std::uint64_t memory) {
  return call("PUT", "/machine-config", {{"vcpu_count", vcpus}, {"mem_size_mib", memory / MiB}});
}

Result<> Machine::set_kernel(int kernel, int initramfs, std::string_view arguments) {
  const Json body{{"kernel_image_path", "fd:0"}, {"initrd_path", "fd:1"}, {"boot_args", arguments}};
  return call("PUT", "/boot-source", body, {kernel, initramfs});
}

Result<> Machine::add_image_drive(const rootfs::Disk& disk) {
  std::vector<int> fds;
  std::vector<Fd> made;
  Json drive = TRY(pass_disk("image", disk, fds, made));
  drive.update({{"is_root_device", false}, {"is_read_only", true}});
  return call("PUT", "/drives/image", drive, fds);
}

Result<> Machine::add_drive(const std::string& id, Access access) {
  const Json body{{"drive_id", id},
                  {"path_on_host", "none:"},
                  {"is_root_device", false},
                  {"is_read_only", access == Access::read_only},
                  {"discard", access == Access::read_write}};
  return call("PUT", "/drives/" + id, body);
}

Result<> Machine::add_vsock() {
  const Fd listener = std::move(vsock_.listener);
  return call("PUT", "/vsock", {{"guest_cid", 3}, {"uds_path", "fd:0"}}, {listener.get()});
}

Result<> Machine::add_network_card(std::string_view mac) {
  return call("PUT", "/network-interfaces/eth0",
              {{"iface_id", "eth0"}, {"host_dev_name", "none:"}, {"guest_mac", mac}});
}

Result<> Machine::add_entropy() { return call("PUT", "/entropy", Json::object()); }

Result<> Machine::add_balloon() {
  return call("PUT", "/balloon",
              {{"amount_mib", 0}, {"deflate_on_oom", false}, {"free_page_reporting", true}});
}

Result<> Machine::boot() { return call("PUT", "/actions", {{"action_type", "InstanceStart"}}); }

Result<> Machine::fill_drive(const std::string& id, int file) {
  return call("PATCH", "/drives/" + id, {{"drive_id", id}, {"path_on_host", "fd:0"}}, {file});
}

Result<> Machine::fill_drive(const std::string& id, int file, const LayerFiles& layers) {
  const Fd extents = TRY(file_of(layers.extents));
  std::vector<int> fds;
  const Json body{{"drive_id", id},
                  {"path_on_host", pass(file, fds)},
                  {"layers", pass_layers(extents.get(), layers.files, fds)}};
  return call("PATCH", "/drives/" + id, body, fds);
}

Result<> Machine::fill_mount_drive(std::size_t slot, int file, int read_marks) {
  const std::string id = fmt::format("mount{}", slot);
  return call("PATCH", "/drives/" + id,
              {{"drive_id", id}, {"path_on_host", "fd:0"}, {"read_marks_path", "fd:1"}}, {file, read_marks});
}

Result<> Machine::attach_tap(int tap) {
  return call("PATCH", "/network-interfaces/eth0", {{"iface_id", "eth0"}, {"host_dev_name", "fd:0"}}, {tap});
}

Result<> Machine::limit_disk_rate(std::optional<std::uint64_t> read, std::optional<std::uint64_t> write) {
  return call("PUT", "/drive-limits",
              {{"read_rate_limiter", rate_limiter(read)}, {"write_rate_limiter", rate_limiter(write)}});
}

Result<> Machine::limit_net_rate(std::optional<std::uint64_t> rate) {
  return call("PATCH", "/network-interfaces/eth0",
              {{"iface_id", "eth0"},
               {"rx_rate_limiter", rate_limiter(rate)},
               {"tx_rate_limiter", rate_limiter(rate)}});
}

Result<> Machine::pause() { return call("PATCH", "/vm", {{"state", "Paused"}}); }

Result<> Machine::resume() { return call("PATCH", "/vm", {{"state", "Resumed"}}); }

Result<> Machine::track_dirty_pages(std::span<const Range> also) {
  const Fd ranges = TRY(file_of(also));
  return call("PUT", "/dirty-pages", {{"ranges_path", "fd:0"}}, {ranges.get()});
}

Result<> Machine::save_diff(int state, int memory, int changes) {
  return call("PUT", "/snapshot/create",
              {{"snapshot_type", "Diff"},
               {"snapshot_path", "fd:0"},
               {"mem_file_path", "fd:1"},
               {"changes_path", "fd:2"}},
              {state, memory, changes}, 10min);
}

Result<std::uint64_t> Machine::memory_address() {
  const Json answer = TRY(parse_json(TRY(ask({"GET", "/vm/memory", ""}))));
  if (const auto address = JsonObject(answer).integer("host_address", 1)) return *address;
  return fail("the VMM did not say where the guest's memory is");
}

Result<> Machine::save(int state, int memory) {
  return call("PUT", "/snapshot/create", {{"snapshot_path", "fd:0"}, {"mem_file_path", "fd:1"}},
              {state, memory}, 10min);
}

Result<> Machine::restore(const SnapshotFiles& files, bool huge_pages) {
  const Fd listener = std::move(vsock_.listener);
  std::vector<int> fds;
  std::vector<Fd> made;
  const Json image = TRY(pass_disk("image", files.image, fds, made));
  const Json body{{"snapshot_path", pass(files.state, fds)},
                  {"mem_backend", {{"backend_type", "File"}, {"backend_path", pass(files.memory, fds)}}},
                  {"drive_overrides", Json::array({image})},
                  {"vsock_override", {{"uds_path", pass(listener.get(), fds)}}},
                  {"prefetch_path", pass(files.prefetch, fds)},
                  {"resume_vm", true},
                  {"huge_pages", huge_pages ? "Transparent" : "None"}};
  return call("PUT", "/snapshot/load", body, fds);
}

Result<> Machine::load(const CheckpointFiles& files) {
  const Fd listener = std::move(vsock_.listener);
  const Fd extents = TRY(file_of(files.memory.extents));
  const Fd prefetch = TRY(file_of(std::span(files.prefetch)));
  std::vector<int> fds;
  std::vector<Fd> made;
  Json drives = Json::array({TRY(pass_disk("image", files.image, fds, made))});
  const auto leave_empty = [&drives](const std::string& id) {
    drives.push_back({{"drive_id", id}, {"path_on_host", "none:"}});
  };
  leave_empty("scratch");
  for (std::size_t slot = 0; slot < agent::mount_slots; ++slot) leave_empty(fmt::format("mount{}", slot));
  const Json body{{"snapshot_path", pass(files.state, fds)},
                  {"mem_layers", pass_layers(extents.get(), files.memory.files, fds)},
                  {"prefetch_path", pass(prefetch.get(), fds)},
                  {"huge_pages", files.prefetch.empty() ? "Snapshot" : "Transparent"},
                  {"drive_overrides", drives},
                  {"network_overrides", Json::array({{{"iface_id", "eth0"}, {"host_dev_name", "none:"}}})},
                  {"vsock_override", {{"uds_path", pass(listener.get(), fds)}}}};
  return call("PUT", "/snapshot/load", body, fds);
}

}  // namespace mayfly

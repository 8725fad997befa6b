#include "vmm/vm.h"

#include <unistd.h>

#include "lib/base/bytes.h"
#include "lib/base/random.h"
#include "vmm/boot.h"
#include "vmm/layout.h"
#include "vmm/syscalls.h"

namespace mayfly::vmm {
namespace {

Topology topology_of(const MachineConfig& machine) { return {machine.vcpu_count, machine.smt}; }

// Only advice, so a kernel that cannot take it is no error.
void advise(std::span<char> ram, const MachineConfig& machine) {
  ::madvise(ram.data(), ram.size(), MADV_DONTDUMP);
  if (machine.transparent_huge_pages) ::madvise(ram.data(), ram.size(), MADV_HUGEPAGE);
}

}  // namespace

std::span<char> Vm::stamp() const { return ram_.bytes().subspan(layout::snapshot_stamp, layout::id_size); }

Result<std::unique_ptr<Vm>> Vm::boot(const VmConfig& config, Backings& backings) {
  auto vm = std::make_unique<Vm>();
  vm->ram_ = TRY(snapshot::Mapping::zeroed(config.machine.memory_size()));
  advise(vm->ram_.bytes(), config.machine);
  const std::uint64_t entry = TRY(load_linux(vm->memory(), config, backings));

  vm->kvm_ = TRY(Kvm::create(vm->memory()));
  if (config.machine.track_dirty_pages) TRY(vm->track_dirty_pages());
  TRY(vm->kvm_.mask_pics());
  const Cpuid supported = TRY(vm->kvm_.supported_cpuid());
  for (unsigned index = 0; index < config.machine.vcpu_count; ++index) {
    Vcpu vcpu =
        TRY(Vcpu::create(vm->kvm_, index, guest_cpuid(supported, topology_of(config.machine), index)));
    TRY(vcpu.prepare_boot(index == 0 ? std::optional(entry) : std::nullopt));
    vm->vcpus_.push_back(std::move(vcpu));
  }
  vm->board_ = TRY(Board::create(vm->kvm_, vm->memory(), config, backings));
  vm->board_->start_generation(false);
  return vm;
}

Result<std::unique_ptr<Vm>> Vm::restore(const VmState& state, snapshot::Mapping ram, Backings& backings,
                                        const LoadRequest& request) {
  const MachineConfig& machine = state.config.machine;
  auto vm = std::make_unique<Vm>();
  vm->ram_ = std::move(ram);
  advise(vm->ram_.bytes(), machine);
  if (request.huge_pages == HugePages::none)
    ::madvise(vm->ram_.bytes().data(), machine.memory_size(), MADV_NOHUGEPAGE);
  if (!std::ranges::equal(vm->stamp(), state.stamp))
    return fail("the memory file belongs to another snapshot");

  vm->kvm_ = TRY(Kvm::create(vm->memory()));
  if (machine.track_dirty_pages) TRY(vm->track_dirty_pages());
  const Cpuid supported = TRY(vm->kvm_.supported_cpuid());
  for (unsigned index = 0; const VcpuState& saved : state.vcpus) {
    TRY(check_cpu_features(saved.cpuid, supported, topology_of(machine)));
    vm->vcpus_.push_back(TRY(Vcpu::create(vm->kvm_, index++, saved.cpuid)));
  }
  vm->board_ = TRY(Board::create(vm->kvm_, vm->memory(), state.config, backings));

  // A host whose clock has been set back must not take the guest's back with it.
  const std::uint64_t now = unix_time_ns(), saved_at = state.chipset.host_time_ns;
  const std::uint64_t advance_ns = request.advance_clock && now > saved_at ? now - saved_at : 0;

  // Creating a vCPU sets its TSC, so all are created before any is restored. Devices come last, because
  // restoring one may raise an interrupt, which needs the interrupt controllers in place.
  for (std::size_t index = 0; index < state.vcpus.size(); ++index)
    TRY(vm->vcpus_[index].restore(state.vcpus[index], advance_ns));
  TRY(vm->kvm_.restore(state.chipset, advance_ns));
  TRY(vm->board_->restore(state.board));
  vm->board_->start_generation(true);
  return vm;
}

Result<> Vm::start(EndingSlot& ending, bool use_seccomp) {
  std::signal(kick_signal, [](int) {});  // its arrival alone ends KVM_RUN
  make_terminal_raw();

  std::vector<Threads::Work> work = board_->work();
  const pid_t process = ::getpid();
  for (unsigned index = 0; Vcpu & vcpu : vcpus_) {
    work.push_back({fmt::format("vcpu{}", index++), vcpu_thread, [this, &vcpu] { return vcpu.run(*board_); },
                    [process, &vcpu](pid_t thread) {
                      vcpu.set_interrupted(true);
                      ::tgkill(process, thread, kick_signal);
                    }});
  }
  return threads_.emplace(ending, use_seccomp).start(std::move(work));
}

void Vm::pause() {
  if (is_paused()) return;
  threads_->pause();
  for (const Vcpu& vcpu : vcpus_) vcpu.announce_pause();
}

void Vm::resume() {
  for (const Vcpu& vcpu : vcpus_) vcpu.set_interrupted(false);
  threads_->resume();
}

Result<VmState> Vm::capture(const VmConfig& config) {
  VmState state{.config = config, .stamp = random_bytes(layout::id_size)};
  state.config.boot_source.reset();
  std::ranges::copy(state.stamp, stamp().begin());
  written_.add(layout::snapshot_stamp, 1);  // the generation ID and the keyboard's state share its page
  state.board = TRY(board_->save());
  const auto msr_indexes = msrs_to_save(TRY(kvm_.supported_msrs()));
  for (const Vcpu& vcpu : vcpus_) state.vcpus.push_back(TRY(vcpu.save(msr_indexes)));
  state.chipset = TRY(kvm_.save());
  return state;
}

Result<> Vm::track_dirty_pages(std::span<const Range> also) {
  TRY(kvm_.log_writes(memory()));
  for (const auto& [start, size] : also) written_.add(start, size);
  return {};
}

Result<> Vm::save(const VmConfig& config, SnapshotOutput output) {
  // A caller that takes the list of changes copies them out of the drives, and has no use for a flush.
  if (!output.changes) TRY(board_->flush_drives());
  const std::string state = encode_state(TRY(capture(config)));
  if (config.machine.track_dirty_pages) TRY(kvm_.collect_writes(memory()));
  const auto pages = output.is_diff ? written_.ranges() : std::vector<Range>{{0, ram().size()}};
  if (const auto written = output.is_diff ? snapshot::write_memory_diff(output.memory.get(), ram(), pages)
                                          : snapshot::write_memory_file(output.memory.get(), ram());
      !written) {
    return in_context("mem_file_path", written.error());
  }
  if (const auto written = write_all_at(output.state.get(), state, 0); !written) {
    return in_context("snapshot_path", written.error());
  }
  std::vector<snapshot::OutputFile*> files{&output.memory, &output.state};
  if (output.changes) {
    std::string list;
    for (const Range& range : pages) list += bytes_of(snapshot::Change{0, range});
    for (const snapshot::Change& change : board_->drive_changes()) list += bytes_of(change);
    if (const auto written = write_all_at(output.changes->get(), list, 0); !written)
      return in_context("changes_path", written.error());
    files.insert(files.begin(), &*output.changes);
  }
  for (const snapshot::OutputFile* file : files) TRY(file->flush());
  for (snapshot::OutputFile* file : files) TRY(file->publish());
  written_.clear();
  board_->forget_drive_changes();
  return {};
}

std::string Vm::metrics() {
  std::uint64_t exits = 0;
  for (const Vcpu& vcpu : vcpus_) exits += vcpu.exit_count();
  return fmt::format(R"("vcpu":{{"exits":{}}},{})", exits, board_->metrics());
}

}  // namespace mayfly::vmm

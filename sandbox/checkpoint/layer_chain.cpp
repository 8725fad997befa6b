#include "sandbox/checkpoint/layer_chain.h"

#include <unistd.h>

#include <algorithm>

#include "agent/protocol.h"
#include "lib/base/bytes.h"
#include "lib/base/files.h"
#include "sandbox/machine/touched_pages.h"

namespace mayfly::checkpoint {
namespace {

constexpr std::size_t max_state_size = 4 * MiB;
constexpr std::size_t max_list_size = 96 * MiB;

std::string staged(std::string_view what) { return fmt::format("{}{}", staging_prefix, what); }

Result<Fd> create(const Checkpoint& draft, const std::string& name) {
  return open_at(draft.folder(), name, O_RDWR | O_CREAT | O_EXCL);
}

// It is emptied first, so that a VMM which kept its descriptor keeps no room on the disk.
void discard(const Checkpoint& draft, const std::string& name) {
  (void)open_at(draft.folder(), name, O_WRONLY | O_TRUNC);
  ::unlinkat(draft.folder(), name.c_str(), 0);
}

Result<std::string> take_staged(const Checkpoint& draft, const std::string& name, std::size_t limit) {
  auto bytes = read_file_at(draft.folder(), name, limit);
  discard(draft, name);
  return bytes;
}

void add_to(Ranges& ranges, const Ranges& more) {
  ranges.insert(ranges.end(), more.begin(), more.end());
  ranges = join_ranges(std::move(ranges));
}

}  // namespace

Result<Changes> Changes::parse(std::string_view list, std::uint64_t memory_size, std::uint64_t disk_size) {
  Changes changes;
  for (snapshot::Change change; !list.empty(); list.remove_prefix(sizeof change)) {
    const bool is_whole = list.copy(writable_bytes_of(change).data(), sizeof change) == sizeof change;
    const auto [start, size] = change.range;
    const std::uint64_t limit = change.source == 0                          ? memory_size
                                : change.source == 1 + agent::scratch_drive ? disk_size
                                                                            : 0;
    // A range past the end would have us make a layer larger than the guest. It subtracts, so nothing can
    // wrap.
    if (!is_whole || (start | size) % page_size != 0 || size == 0 || start > limit || size > limit - start)
      return fail("the VMM's list of changes is malformed");
    (change.source == 0 ? changes.memory : changes.disk).push_back(change.range);
  }
  return Changes{join_ranges(std::move(changes.memory)), join_ranges(std::move(changes.disk))};
}

Result<> LayerChain::prepare(const Vm& vm, const Home& home) {
  if (has_lost_track_) return fail("an earlier save broke off, and what had changed before it is not known");
  if (!is_tracking_) {
    // The log starts first, so a page that is written meanwhile is in one list or the other.
    TRY(vm.machine.track_dirty_pages({}));
    memory_ = TRY(list_private_pages(vm.machine, home, vm.memory_size));
    // The VMM did not see the filesystem being made.
    if (!base_) disk_ = TRY(data_ranges(vm.scratch));
    is_tracking_ = true;
  }
  return memory_.empty() ? Result<>() : vm.machine.track_dirty_pages(memory_);
}

Result<> LayerChain::capture(const Vm& vm, Checkpoint& draft) {
  const Fd state = TRY(create(draft, staged("state")));
  const Fd memory = TRY(create(draft, staged("memory")));
  const Fd disk = TRY(create(draft, staged("disk")));
  const Fd list = TRY(create(draft, staged("changes")));
  // The VMM forgets the changes once it has listed them, and keeps them if it refuses the request.
  const auto saved = vm.machine.save_diff(state.get(), memory.get(), list.get());
  has_lost_track_ = saved || saved.error().errnum == ETIMEDOUT;
  TRY(saved);
  const Changes changes =
      TRY(Changes::parse(TRY(read_to_end(list.get(), max_list_size)), vm.memory_size, vm.disk_size));
  discard(draft, staged("changes"));
  memory_ = changes.memory;
  add_to(disk_, changes.disk);
  has_lost_track_ = false;
  return copy_ranges(vm.scratch, disk.get(), disk_);
}

Result<Layers> LayerChain::template_layers(Checkpoint& draft, const Store& store) const {
  if (!origin_.file) return Layers();
  const std::string name = TRY(name_for("template", origin_.file.get()));
  TRY(store.import_file(draft, name, origin_.file.get()));
  const Fd file = TRY(open_at(draft.folder(), name, O_RDONLY));
  const auto ranges = TRY(data_ranges(file.get()));
  return Layers{{name}, in_place(join_ranges(ranges, 64 * KiB), 0)};
}

Result<Layers> LayerChain::write_layer(Checkpoint& draft, const Store& store, const std::string& medium,
                                       const Layers& lower, const Ranges& changed) const {
  const std::string name = fmt::format("{}-{}", medium, draft.record.id);
  const Fd delta = TRY(open_at(draft.folder(), staged(medium), O_RDONLY));
  const Fd output = TRY(create(draft, name));
  const int lower_folder = (base_ ? *base_ : draft).folder();
  auto layers = add_layer(lower_folder, lower, {delta.get(), changed}, output.get(), name, store.room());
  if (!layers) return layers.error().errnum == EDQUOT ? store.over_quota() : Failure(layers.error());
  discard(draft, staged(medium));
  if (std::ranges::count(layers->files, name) == 0) discard(draft, name);
  for (const auto& file : layers->files) {
    if (file == name) {
      TRY(draft.seal(name));
      draft.record.own_bytes += draft.record.files.back().size;
    } else if (base_) {
      TRY(draft.link_from(*base_, file));
    }
  }
  return layers;
}

Result<> LayerChain::write_layers(Checkpoint& draft, const Store& store) {
  TRY(draft.add(state_file, TRY(take_staged(draft, staged("state"), max_state_size))));
  Contents& contents = draft.contents;
  const Layers memory = base_ ? base_->contents.memory : TRY(template_layers(draft, store));
  contents.memory = TRY(write_layer(draft, store, "memory", memory, memory_));
  contents.disk = TRY(write_layer(draft, store, "disk", base_ ? base_->contents.disk : Layers(), disk_));
  contents.prefetch = base_ ? base_->contents.prefetch : origin_.prefetch;
  return {};
}

void LayerChain::advance(std::shared_ptr<const Checkpoint> published) {
  base_ = std::move(published);
  origin_ = {};
  memory_ = {};
  disk_ = {};
}

}  // namespace mayfly::checkpoint

// What a running VM differs from, and the saving of that difference.
//
// A VM tracks no writes until it is first saved, because KVM then gives up huge pages. At that first time the
// host's kernel tells which pages are no longer those of the files that the VMM mapped.
//
// The VMM may be hostile, so it never gets to write a file that a checkpoint keeps. It writes to a staged
// file, from which the layer is made once the guest runs again.
#pragma once

#include "sandbox/checkpoint/store.h"
#include "sandbox/machine/templates.h"

namespace mayfly::checkpoint {

// One thread at a time. The machine and the scratch disk must outlive it.
class LayerChain {
 public:
  struct Vm {
    Machine& machine;
    std::uint64_t memory_size;
    int scratch;
    std::uint64_t disk_size;
  };

  LayerChain() = default;
  explicit LayerChain(TemplateMemory origin) : origin_(std::move(origin)) {}
  explicit LayerChain(std::shared_ptr<const Checkpoint> base) : base_(std::move(base)) {}

  // The checkpoint that the VM started from or was last saved to. Null if there is none.
  const std::shared_ptr<const Checkpoint>& base() const { return base_; }

  // The steps of a save, in order. After a failure at any of them, the next save still misses nothing.
  // The VM must be paused for capture(), and may run during the others.
  Result<> prepare(const Vm& vm, const Home& home);
  Result<> capture(const Vm& vm, Checkpoint& draft);
  Result<> write_layers(Checkpoint& draft, const Store& store);
  void advance(std::shared_ptr<const Checkpoint> published);

 private:
  Result<Layers> template_layers(Checkpoint& draft, const Store& store) const;
  Result<Layers> write_layer(Checkpoint& draft, const Store& store, const std::string& medium,
                             const Layers& lower, const Ranges& changed) const;

  TemplateMemory origin_;
  std::shared_ptr<const Checkpoint> base_;
  bool is_tracking_ = false;
  bool has_lost_track_ = false;

  // What differs from the base, though the VMM no longer counts it as changed.
  Ranges memory_;
  Ranges disk_;
};

// The VMM's list of changes, checked. Drives other than the scratch disk cannot be written.
struct Changes {
  static Result<Changes> parse(std::string_view list, std::uint64_t memory_size, std::uint64_t disk_size);

  Ranges memory;
  Ranges disk;
};

}  // namespace mayfly::checkpoint

// Bringing a VM to the point where it can be claimed: by booting it, or from a template,
// which is a snapshot taken at that point and so holds nothing of any task.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "agent/protocol.h"
#include "lib/base/deadline.h"
#include "lib/policy/spec.h"
#include "lib/store/store.h"
#include "rootfs/image.h"
#include "sandbox/machine/machine.h"

namespace mayfly {

// How long each phase of a start took.
struct Timings {
  struct Phase {
    const char* name;
    Clock::duration took;
  };

  // Ends a phase, which began where the last one ended.
  void mark(const char* name) {
    const auto now = Clock::now();
    phases.push_back({name, now - last});
    last = now;
  }

  Clock::time_point last = Clock::now();
  std::vector<Phase> phases;
};

// With the image, all that is fixed before a sandbox's task is known.
struct Shape {
  static Shape of(const Spec& spec);
  bool operator==(const Shape&) const = default;

  unsigned vcpus = 1;
  std::uint64_t memory = 0;
  std::string prewarm;
};

// Takes lines for the user, which are not yet escaped. It may be called from any thread.
using Notify = std::function<void(const std::string& line)>;

// What a clone's memory started as. It is empty for a VM that booted.
struct TemplateMemory {
  Fd file;
  std::string prefetch;
};

struct ReadyMachine {
  std::unique_ptr<Machine> machine;
  Fd channel;  // to its agent, with no request on it yet
  std::string started_from;
  TemplateMemory origin;
  Fd scratch;  // only if the guest has mounted one ahead of the claim
  std::uint64_t scratch_size = 0;
};

struct StartRequest {
  const Host& host;
  const rootfs::Image& image;
  Shape shape;
  Notify notify;
  Timings& timings;
};

Result<ReadyMachine> boot_machine(const StartRequest& request, LiveId id);

// Builds the template first if there is none, or if it does not work.
Result<ReadyMachine> restore_machine(const StartRequest& request, LiveId id);

// What the host's cgroup allows a VM of this shape: its memory, and room for the VMM, KVM's page
// tables and disk pages in flight.
std::uint64_t host_memory_for(const Shape& shape);

Store template_store(const Home& home);

// Does nothing, with what most of an image's programs need: the loader, the C library, the locale and PATH.
inline constexpr const char* rehearsal_script = "exec env sh -c :";

// How a prewarming script runs: in the image's shell, with the image's variables alone.
agent::Exec script_request(const rootfs::Image& image, const std::string& script);

}  // namespace mayfly

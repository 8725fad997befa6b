#include "pool/rehearsal.h"

#include <csignal>

#include "sandbox/execution.h"
#include "sandbox/machine/templates.h"
#include "sandbox/machine/vm_start.h"

namespace mayfly::pool {
namespace {

using namespace std::chrono_literals;

// Kept short, because no other warm VM is made while a rehearsal runs.
constexpr auto longest_rehearsal = 5s;

}  // namespace

Result<> rehearse(ReadyMachine& vm, const rootfs::Image& image, const Shape& shape,
                  const std::stop_token& stop) {
  if (stop.stop_requested()) return {};
  const agent::Exec exec = script_request(image, shape.prewarm.empty() ? rehearsal_script : shape.prewarm);
  const auto rehearsed = [&]() -> Result<> {
    const auto execution =
        TRY(Execution::start(std::move(vm.channel), agent::Kind::prewarm, exec, after(longest_rehearsal)));
    const std::stop_callback on_stop(stop, [&] { execution->cancel(SIGKILL); });
    TRY(execution->wait([](Stream, std::string_view, const WaitLimit&) { return Result<>(); },
                        [](agent::Limit) {}));
    return {};
  }();
  if (!rehearsed) return vm.machine->explain(rehearsed.error());
  vm.channel = TRY(reach_agent(*vm.machine));
  return {};
}

}  // namespace mayfly::pool

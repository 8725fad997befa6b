#include "pool/rehearsal.h"

#include <csignal>

#include "sandbox/execution.h"
#include "sandbox/task_request.h"

namespace mayfly::pool {
namespace {

using namespace std::chrono_literals;

// Other refills wait meanwhile.
constexpr auto longest_rehearsal = 5s;
constexpr auto answer_patience = 60s;

}  // namespace

Result<> rehearse(ReadyMachine& vm, const rootfs::Image& image, const Shape& shape,
                  const std::stop_token& stop) {
  if (shape.prewarm.empty() || stop.stop_requested()) return {};
  const agent::Exec exec{
      .argv = {"/bin/sh", "-c", shape.prewarm}, .env = base_environment(image.config), .directory = "/"};
  const auto rehearsed = [&]() -> Result<> {
    const auto execution =
        TRY(Execution::start(std::move(vm.channel), agent::Kind::prewarm, exec, after(longest_rehearsal)));
    const std::stop_callback on_stop(stop, [&] { execution->cancel(SIGKILL); });
    TRY(execution->wait([](Stream, std::string_view, const Patience&) { return Result<>(); },
                        [](agent::Limit) {}));
    vm.channel = TRY(vm.machine->connect_to_agent(after(answer_patience)));
    return {};
  }();
  return rehearsed ? rehearsed : vm.machine->explain(rehearsed.error());
}

}  // namespace mayfly::pool

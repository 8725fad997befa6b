#include "cli/remote/deadline_warning.h"

#include <unistd.h>

#include "lib/api/answers.h"
#include "lib/base/rest.h"
#include "lib/base/terminal.h"
#include "lib/base/units.h"

namespace mayfly::cli {
namespace {

using namespace std::chrono_literals;

constexpr Duration longest_notice = 5min;
// Whoever asks for less than this wants the deadline to cut commands off.
constexpr Duration shortest_life = 1min;
// `mayfly update` may move the deadline either way.
constexpr Duration look_interval = 30s;

struct Look {
  std::string warning;  // empty if none is due
  Duration until_next = look_interval;
  std::optional<Duration> left;  // only with a warning
};

std::string how_to_extend(const api::SandboxInfo& sandbox) {
  Duration more = 1h;
  // The margin is for the time that passes until the user has typed it.
  if (sandbox.max_lifetime_ms) {
    const Duration allowed(*sandbox.max_lifetime_ms - sandbox.age_ms - sandbox.remaining_ms);
    more = std::min<Duration>(more, std::chrono::floor<std::chrono::minutes>(allowed));
  }
  if (more <= Duration(sandbox.remaining_ms)) return "its pool does not allow a longer life";
  return fmt::format("`mayfly update --timeout {} {}` extends it", format_duration(more), sandbox.id);
}

std::optional<Look> look_at(const PoolClient& pool, const std::string& id) {
  const auto sandbox = api::read<api::SandboxInfo>(pool.call(api::inspect_sandbox(id), "", {after(2s), -1}));
  if (!sandbox || sandbox->state == "ending") return std::nullopt;
  const Duration left(sandbox->remaining_ms);
  const auto life = std::chrono::round<std::chrono::seconds>(Duration(sandbox->age_ms) + left);
  if (life < shortest_life) return Look();
  const Duration notice = std::min(longest_notice, Duration(life) / 10);
  if (left > notice) return Look{.until_next = std::min(look_interval, left - notice)};
  const Duration rounded = std::chrono::ceil<std::chrono::seconds>(left);
  return Look{fmt::format("warning: the sandbox ends in {}, and its commands with it; {}",
                          format_duration(rounded), how_to_extend(*sandbox)),
              std::clamp<Duration>(left, 1s, look_interval), rounded};
}

}  // namespace

std::optional<Duration> near_deadline(const PoolClient& pool, const std::string& sandbox) {
  return look_at(pool, sandbox).value_or(Look()).left;
}

void warn_of_deadline(const PoolClient& pool, const std::string& sandbox) {
  if (const auto look = look_at(pool, sandbox); look && !look->warning.empty()) tell_user(look->warning);
}

DeadlineWatch::DeadlineWatch(const PoolClient& pool, const std::string& sandbox, Duration time_left,
                             bool in_terminal)
    : thread_([=](const std::stop_token& stop) {
        bool has_warned = false;
        // A look that is due at once is taken even if the command has ended by then.
        Duration pause = std::clamp<Duration>(time_left - longest_notice, 0s, look_interval);
        while (pause == 0s || rest(stop, pause)) {
          const auto look = look_at(pool, sandbox);
          pause = look.value_or(Look()).until_next;
          if (!look || std::exchange(has_warned, !look->warning.empty()) || !has_warned) continue;
          // The cursor may be in the middle of a prompt.
          if (in_terminal && ::isatty(STDERR_FILENO) != 0) (void)write_all(STDERR_FILENO, "\r\n");
          tell_user(look->warning);
        }
      }) {}

}  // namespace mayfly::cli

// A sandbox's use of its CPUs, memory and disk, as the guest tells it now. No history is kept.

#include <array>

#include "gateway/e2b/control.h"
#include "gateway/e2b/sandbox_info.h"
#include "lib/base/text.h"
#include "lib/base/units.h"

namespace mayfly::gateway::e2b {
namespace {

// Prints one number on each line.
constexpr const char* script =
    R"sh(ticks() { read -r _ a b c idle wait _ </proc/stat; echo $((a + b + c)); echo $((a + b + c + idle + wait)); }
ticks; sleep 0.2; ticks
while read -r key size _; do case $key in MemTotal: | MemAvailable: | Cached:) echo $((size * 1024)) ;; esac; done </proc/meminfo
set -- $(stat -fc '%S %b %f' /)
echo $(($1 * $2)); echo $(($1 * $3)))sh";

Result<Json> measure(const Guest& guest, const api::SandboxInfo& sandbox) {
  const std::string output = TRY(guest.run_script(script));
  const auto lines = split_lines(output);
  std::array<std::int64_t, 9> numbers{};
  if (lines.size() != numbers.size()) return fail("the guest's figures cannot be read");
  std::ranges::transform(lines, numbers.begin(), [](auto line) {
    return std::max<std::int64_t>(parse_number<std::int64_t>(line).value_or(0), 0);
  });
  const auto [busy_before, all_before, busy, all, memory, available, cached, disk, free] = numbers;
  return as_result({{"timestamp", format_time(now_ms())},
                    {"timestampUnix", now_ms() / 1000},
                    {"cpuCount", describe_listed(sandbox).at("cpuCount")},
                    {"cpuUsedPct", 100 * static_cast<double>(busy - busy_before) /
                                       static_cast<double>(std::max<std::int64_t>(all - all_before, 1))},
                    {"memTotal", memory},
                    {"memUsed", memory - available},
                    {"memCache", cached},
                    {"diskTotal", disk},
                    {"diskUsed", disk - free}});
}

}  // namespace

Result<> get_metrics(Control& control) {
  const Guest& guest = control.guest;
  Query query = TRY(parse_query(guest.client.query(), {"start", "end"}));
  const auto sandbox = TRY(guest.inspect());
  // The SDKs round to seconds, and a client may give its own present as the end.
  constexpr std::int64_t slack = 5;
  const std::int64_t now = now_ms() / 1000;
  const bool is_wanted = parse_number<std::int64_t>(query["start"]).value_or(now) <= now + slack &&
                         parse_number<std::int64_t>(query["end"]).value_or(now) >= now - slack;
  Json samples = Json::array();
  if (is_wanted && state_of(sandbox) == "running") samples.push_back(TRY(measure(guest, sandbox)));
  return answer(guest.client, 200, samples);
}

}  // namespace mayfly::gateway::e2b

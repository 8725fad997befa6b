#include "lib/base/failpoint.h"

#include <csignal>
#include <map>
#include <mutex>

#include "lib/base/files.h"
#include "lib/base/process.h"
#include "lib/base/text.h"

namespace mayfly {

namespace {

std::string failpoint_plan() {
  const std::string given = environment_variable(failpoints_variable).value_or("");
  return given.starts_with('/') ? read_file(given).value_or("") : given;
}

}  // namespace

std::string take_failpoints_for_writer() {
  std::string plan = failpoint_plan();
  if (plan.empty() || plan.find(owner_step) != std::string::npos) return "";
  if (const std::string given = *environment_variable(failpoints_variable); given != plan)
    (void)write_file(given, "");
  return plan;
}

Result<> failpoint(std::string_view name) {
  const std::string plan = failpoint_plan();
  if (plan.empty()) return {};
  static std::mutex mutex;
  static std::string counted_plan;
  static std::map<std::string, std::size_t> passed;
  const std::lock_guard lock(mutex);
  if (std::exchange(counted_plan, plan) != plan) passed.clear();
  const std::string by_name = fmt::format("@{}:{}", name, ++passed[std::string(name)]);
  const std::string by_number = name == owner_step ? by_name : fmt::format("@{}", ++passed[""]);
  for (const auto fault : split(plan, ',')) {
    if (!fault.ends_with(by_number) && !fault.ends_with(by_name)) continue;
    if (fault.starts_with("full@")) return make_failure(ENOSPC, "cannot {}", fmt::make_format_args(name));
    if (fault.starts_with("kill@")) ::raise(SIGKILL);
    if (fault.starts_with("stop@")) ::raise(SIGSTOP);
  }
  return {};
}

}  // namespace mayfly

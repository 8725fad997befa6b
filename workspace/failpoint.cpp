#include "workspace/failpoint.h"

#include <csignal>
#include <map>

#include "base/process.h"
#include "base/text.h"

namespace mayfly::workspace {

Result<> failpoint(std::string_view name) {
  static const auto plan = environment_variable(failpoints_variable);
  if (!plan) return {};
  static std::size_t passed = 0;
  static std::map<std::string, std::size_t> passed_by_name;
  const std::string by_number = fmt::format("@{}", ++passed);
  const std::string by_name = fmt::format("@{}:{}", name, ++passed_by_name[std::string(name)]);
  for (const auto fault : split(*plan, ',')) {
    if (!fault.ends_with(by_number) && !fault.ends_with(by_name)) continue;
    if (fault.starts_with("full@")) return make_failure(ENOSPC, "cannot {}", fmt::make_format_args(name));
    if (fault.starts_with("kill@")) ::raise(SIGKILL);
    if (fault.starts_with("stop@")) ::raise(SIGSTOP);
  }
  return {};
}

}  // namespace mayfly::workspace

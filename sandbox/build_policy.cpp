#include "sandbox/build_policy.h"

#include "lib/base/random.h"
#include "lib/base/wire.h"

namespace mayfly {

std::vector<std::string> as_flags(std::span<const Assignment> assignments) {
  std::vector<std::string> words;
  for (const auto& [setting, value, origin] : assignments) {
    if (setting->is_flag()) {
      if (value == "true") words.emplace_back(setting->flag);
    } else if (value.empty()) {
      words.insert(words.end(), {setting->flag, value});
    } else {
      words.push_back(fmt::format("{}={}", setting->flag, value));
    }
  }
  return words;
}

void run_steps_under(rootfs::dockerfile::Request& request, std::span<const Assignment> assignments,
                     const Spec& spec, const Install& install) {
  request.runner = as_flags(assignments);
  request.runner.insert(request.runner.begin(), {install.program("mayfly"), "image", "step"});
  if (!spec.tenant.empty()) request.runner.push_back("--tenant=" + spec.tenant);
  wire::Encoder policy;
  policy(spec.tenant, spec.env, spec.egress.allow_hosts, spec.egress.allow_urls, spec.egress.deny_hosts);
  for (const SecretSpec& secret : spec.egress.secrets) policy(secret.name, secret.hosts);
  for (const auto& entry : spec.plain_secrets) policy(variable_name(entry));
  // Nothing tells whether a step that read a mount would come out the same again.
  if (!spec.workspace.mounts.empty()) policy(random_hex(16));
  request.policy = std::move(policy.bytes);
}

Result<Fd> file_of_request(const rootfs::dockerfile::Request& request) {
  return make_memory_file("request", wire::encode(request));
}

}  // namespace mayfly

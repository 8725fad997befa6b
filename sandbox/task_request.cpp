#include "sandbox/task_request.h"

#include <algorithm>

namespace mayfly {

std::vector<std::string> base_environment(const rootfs::ImageConfig& image) {
  std::vector<std::string> env{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"};
  for (const auto& entry : image.env) set_variable(env, entry);
  return env;
}

Result<std::vector<std::string>> full_command(const Spec& spec, const rootfs::ImageConfig& image,
                                              const std::vector<std::string>& command) {
  std::vector<std::string> argv;
  if (!spec.entrypoint) argv = image.entrypoint;
  if (spec.entrypoint && !spec.entrypoint->empty()) argv = {*spec.entrypoint};
  const auto& rest = command.empty() && !spec.entrypoint ? image.cmd : command;
  argv.insert(argv.end(), rest.begin(), rest.end());
  if (argv.empty())
    return with_hint(fail("no command was given, and the image has none"), "put one after --");
  return argv;
}

std::vector<std::string> trust_environment() {
  std::vector<std::string> env;
  for (const char* name : {"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "CURL_CA_BUNDLE",
                           "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO"}) {
    env.push_back(fmt::format("{}={}", name, agent::ca_bundle_path));
  }
  return env;
}

void add_java_trust(std::vector<std::string>& env) {
  constexpr std::string_view start = "JAVA_TOOL_OPTIONS=";
  const std::string option = fmt::format("-Djavax.net.ssl.trustStore={}", agent::java_store_path);
  const auto given =
      std::ranges::find_if(env, [&](const std::string& entry) { return entry.starts_with(start); });
  if (given == env.end()) return env.push_back(std::string(start) + option);
  // It goes first, so that a store which the caller names wins.
  given->insert(start.size(), option + " ");
}

}  // namespace mayfly

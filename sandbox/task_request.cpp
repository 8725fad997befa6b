#include "sandbox/task_request.h"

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

}  // namespace mayfly

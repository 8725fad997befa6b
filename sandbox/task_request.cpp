#include "sandbox/task_request.h"

#include <algorithm>

namespace mayfly {
namespace {

// What makes common TLS clients trust the sandbox's certificate authority.
std::vector<std::string> trust_environment() {
  std::vector<std::string> env;
  for (const char* name : {"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "CURL_CA_BUNDLE",
                           "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO"}) {
    env.push_back(fmt::format("{}={}", name, agent::ca_bundle_path));
  }
  return env;
}

// The same for Java, whose one variable may already hold other options.
void add_java_trust(std::vector<std::string>& env) {
  constexpr std::string_view start = "JAVA_TOOL_OPTIONS=";
  const std::string option = fmt::format("-Djavax.net.ssl.trustStore={}", agent::java_store_path);
  const auto given =
      std::ranges::find_if(env, [&](const std::string& entry) { return entry.starts_with(start); });
  if (given == env.end()) return env.push_back(std::string(start) + option);
  // It goes first, so that a store which the caller names wins.
  given->insert(start.size(), option + " ");
}

}  // namespace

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

TaskDefaults TaskDefaults::make(const Spec& spec, const rootfs::ImageConfig& image,
                                const std::string& host_name, const std::vector<std::string>& mounts_env) {
  TaskDefaults defaults{.image_env = base_environment(image),
                        .own_env = {"HOSTNAME=" + host_name},
                        .workdir = spec.workdir.empty() ? image.working_dir : spec.workdir,
                        .user = spec.user.empty() ? image.user : spec.user};

  for (const auto& layer : {mounts_env, spec.env, spec.plain_secrets}) {
    for (const auto& entry : layer) set_variable(defaults.own_env, entry);
  }
  return defaults;
}

agent::Exec TaskDefaults::exec_for(const ExecRequest& request, std::vector<std::string> placeholders,
                                   bool has_own_roots) const {
  const std::string& directory = request.workdir.empty() ? workdir : request.workdir;
  agent::Exec exec{.argv = request.argv,
                   .directory = directory.empty() ? "/" : directory,
                   .input = request.input,
                   .terminal = request.terminal.has_value(),
                   .window = request.terminal.value_or(agent::WindowSize{}),
                   .keep_children = request.keep_children};
  exec.user = request.user;
  exec.detached = request.detached;
  exec.awaits_reader = request.awaits_reader;
  if (!request.context.empty()) exec.cell = {request.context, request.env};

  std::vector<std::string> network_env = std::move(placeholders);
  if (has_own_roots) std::ranges::move(trust_environment(), std::back_inserter(network_env));
  if (exec.terminal) exec.env = {"TERM=xterm"};
  for (const auto& layer :
       {image_env, network_env, own_env, exec.cell ? std::vector<std::string>() : request.env}) {
    for (const auto& entry : layer) set_variable(exec.env, entry);
  }
  if (has_own_roots) add_java_trust(exec.env);
  return exec;
}

}  // namespace mayfly

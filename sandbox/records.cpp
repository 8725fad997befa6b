#include "sandbox/records.h"

#include <unistd.h>

#include <array>
#include <nlohmann/json.hpp>

#include "lib/base/files.h"
#include "lib/base/text.h"
#include "lib/confine/privileges.h"
#include "lib/policy/all_limits.h"

namespace mayfly {
namespace {

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

std::vector<std::string> names_of(const std::vector<std::string>& variables) {
  std::vector<std::string> names;
  names.reserve(variables.size());
  for (const auto& entry : variables) names.push_back(variable_name(entry));
  return names;
}

// The jailer fails rather than leave out a layer, so a running VM has all that it was asked for.
std::vector<std::string> confinement(const StartFacts& facts) {
  const Host& host = facts.host;
  std::vector<std::string> layers{environment_variable("MAYFLY_EMULATED") ? "emulated_kvm" : "kvm",
                                  "namespaces",
                                  "chroot",
                                  ::geteuid() == 0 ? "own_uid" : "user_namespace",
                                  "no_capabilities",
                                  "no_new_privs",
                                  "rlimits",
                                  "seccomp"};
  if (host.cgroup_parent) layers.emplace_back("cgroup");
  if (host.limits_cpu) layers.emplace_back("cgroup_cpu");
  if (facts.egress != nullptr) {
    for (const auto& layer : facts.egress->confinement()) layers.push_back("proxy_" + layer);
  }
  for (const auto& layer : facts.writeback_layers) layers.push_back("writeback_" + layer);
  if (confine::memory_is_hidden()) layers.emplace_back("not_dumpable");
  return layers;
}

// The exec_start record has all of it.
void add_short_command(Json& fields, const std::vector<std::string>& command) {
  const auto start = shorten_command(command);
  fields["command"] = start;
  if (start != command) fields["command_cut"] = true;
}

}  // namespace

std::vector<std::string> shorten_command(std::vector<std::string> words) {
  constexpr std::size_t most = 16384;
  std::size_t size = 0;
  for (std::size_t index = 0; index < words.size(); ++index) {
    if (size + words[index].size() > most) {
      words[index] = words[index].substr(0, most - std::min(size, most)) + "...";
      words.resize(index + 1);
    }
    size += words[index].size() + sizeof(std::string);
  }
  words.shrink_to_fit();
  return words;
}

void record_start(BoundaryLog& log, const StartFacts& facts) {
  const Spec& spec = facts.spec;
  Json mounts = Json::array();
  for (const MountSpec& mount : spec.workspace.mounts) {
    mounts.push_back({{"host", real_path(mount.host).value_or(mount.host)},
                      {"guest", mount.guest},
                      {"mode", mount.writable ? "rw" : "ro"}});
  }
  const auto plain = names_of(spec.plain_secrets);
  auto secrets = plain;
  for (const SecretSpec& secret : spec.egress.secrets) secrets.push_back(secret.name);
  Json fields{{"version", log_format_version},
              {"image", facts.image.name},
              {"image_id", facts.image.id},
              {"limits", describe_limits(spec.limits)},
              {"mounts", mounts},
              {"allow_hosts", spec.egress.allow_hosts},
              {"allow_urls", spec.egress.allow_urls},
              {"allow_private", spec.egress.allow_private},
              {"prewarm", spec.prewarm},
              {"secrets", secrets},
              {"secrets_plain", plain},
              {"env", names_of(spec.env)},
              {"confinement", confinement(facts)},
              {"started_from", facts.started_from},
              {"logs_reads", true}};
  add_short_command(fields, facts.command);
  if (!spec.egress.deny_hosts.empty()) fields["deny_hosts"] = spec.egress.deny_hosts;
  if (!spec.egress.allow_credentials.empty()) fields["allow_credentials"] = spec.egress.allow_credentials;
  if (!spec.name.empty()) fields["name"] = spec.name;
  if (!spec.tenant.empty()) fields["tenant"] = spec.tenant;
  if (!spec.labels.empty()) fields["labels"] = spec.labels;
  if (const checkpoint::CopyOrigin& copy_origin = facts.copy_origin; !copy_origin.checkpoint.empty()) {
    fields["checkpoint_id"] = copy_origin.checkpoint;
    fields["state_age_ms"] = age_of(copy_origin.state_since_ns).count();
    if (!copy_origin.parent.empty()) fields["parent"] = copy_origin.parent;
  }
  log.record(LogEvent::start, fields);
  for (const auto& name : plain)
    log.record(LogEvent::secret_use, {{"name", name}, {"host", "*"}, {"decision", "plain"}});
}

Result<> record_exec_start(BoundaryLog& log, const ExecStartFacts& facts) {
  Json fields{{"command_id", facts.id},
              {"command", facts.command},
              {"user", facts.user.empty() ? "root" : facts.user},
              {"workdir", facts.workdir},
              {"env", names_of(facts.env)}};
  if (facts.detached) fields["detached"] = true;
  if (!facts.context.empty()) fields["context"] = facts.context;
  return log.record_ahead(LogEvent::exec_start, dump_json(fields));
}

Json describe_bytes(const ByteTally& tally) { return {{"size", tally.size}, {"sha256", tally.digest()}}; }

std::string record_exec(BoundaryLog& log, const ExecFacts& facts) {
  Json fields{{"command_id", facts.id},
              {"exit_code", facts.exit_code},
              {"duration_ms", facts.duration.count()},
              {"stdin", describe_bytes(facts.input)},
              {"stdout", describe_bytes(facts.output)},
              {"stderr", describe_bytes(facts.errors)}};
  add_short_command(fields, facts.command);
  if (facts.results.size > 0) fields["results"] = describe_bytes(facts.results);
  return log.record(LogEvent::exec, fields);
}

void record_limit(BoundaryLog& log, std::string_view limit, std::string_view reported_by) {
  log.record(LogEvent::limit, {{"limit", limit}, {"reported_by", reported_by}});
}

std::string record_end(BoundaryLog& log, const EndFacts& facts) {
  Json fields{{"reason", name_of(facts.outcome.reason)},
              {"exit_code", facts.outcome.exit_code},
              {"name", facts.name.empty() ? Json() : Json(facts.name)},
              {"labels", facts.labels},
              {"lifetime_ms", facts.lifetime.count()},
              {"usage",
               {{"cpu_ms", or_null(facts.host.cpu_ms)},
                {"memory_peak_bytes", or_null(facts.host.peak_memory)},
                {"disk_bytes", facts.disk_bytes},
                {"output_bytes", facts.output_bytes}}}};
  facts.delivery.write_to(fields);
  if (!facts.error.empty()) fields["error"] = facts.error;
  return log.record(LogEvent::end, fields);
}

std::string last_event(const std::string& log, const std::string& sandbox) {
  constexpr off_t tail_size = 64 * KiB;
  const auto file = open_file(log, O_RDONLY | O_NONBLOCK);
  if (!file ||
      ::lseek(file->get(), std::max<off_t>(::lseek(file->get(), 0, SEEK_END) - tail_size, 0), SEEK_SET) < 0)
    return "";
  const std::string tail = read_to_end(file->get(), 2 * tail_size).value_or("");
  std::string event;
  for (const auto line : split_lines(tail)) {
    const Json record = parse_json(line).value_or(Json());
    if (JsonObject(record).text("sandbox") == sandbox) event = JsonObject(record).text("event").value_or("");
  }
  return event;
}

}  // namespace mayfly

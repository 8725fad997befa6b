#include "sandbox/spec.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/process.h"
#include "base/text.h"
#include "rules/rule.h"

namespace mayfly {
namespace {

using Value = const std::string&;
using enum Setting::Arity;

template <typename T, typename U>
Result<> store(T& field, U&& value) {
  field = std::forward<U>(value);
  return {};
}

template <typename T>
Result<> append(std::vector<T>& list, T value) {
  list.push_back(std::move(value));
  return {};
}

Result<std::uint64_t> parse_size_within(Value text, std::uint64_t least, std::uint64_t most) {
  const std::uint64_t size = TRY(parse_size(text));
  if (size < least || size > most) {
    return fail("'{}' is {}, but it must be from {} to {}", text, format_size(size), format_size(least),
                format_size(most));
  }
  return size;
}

Result<> store_size(std::uint64_t& field, Value text, std::uint64_t least, std::uint64_t most) {
  return store(field, (TRY(parse_size_within(text, least, most)) + MiB - 1) / MiB * MiB);
}

Result<> store_rate(std::optional<std::uint64_t>& field, Value text) {
  return store(field, TRY(parse_size_within(text, KiB, 1024 * GiB)));
}

Result<> store_cpus(Spec& spec, Value text) {
  const auto cpus = parse_number<double>(trim(text));
  if (!cpus || !(*cpus >= 0.01 && *cpus <= 32)) return fail("'{}' is not a number from 0.01 to 32", text);
  return store(spec.limits.cpus, *cpus);
}

Result<> store_pids(Spec& spec, Value text) {
  const auto pids = parse_number<std::uint64_t>(trim(text));
  if (!pids || *pids < 1 || *pids > 30000) return fail("'{}' is not a whole number from 1 to 30000", text);
  return store(spec.limits.pids, *pids);
}

Result<> store_timeout(Spec& spec, Value text) {
  spec.limits.timeout = TRY(parse_duration(text));
  if (spec.limits.timeout.count() == 0) return fail("every sandbox has a time limit, so it cannot be 0");
  return {};
}

Result<> store_workdir(Spec& spec, Value path) {
  if (!path.starts_with('/')) return fail("'{}' is not an absolute path in the guest", path);
  return store(spec.workdir, path);
}

Result<> add_mount(Spec& spec, Value text) { return append(spec.workspace.mounts, TRY(parse_mount(text))); }

Result<> add_variable(std::vector<std::string>& env, Value entry) {
  const std::string name = variable_name(entry);
  if (name.empty() || name.find_first_of(" \t\r\n") != std::string::npos) {
    return fail("'{}' is not a variable's name", name);
  }
  if (entry.size() >= 128 * KiB) return fail("{} is over Linux's limit of 128 KiB for one variable", name);
  set_variable(env, entry);
  return {};
}

Result<> add_plain_secret(Spec& spec, Value name) {
  if (name.find('=') != std::string::npos)
    return fail("give only the name; the value comes from your environment");
  return add_variable(spec.plain_secrets, name);
}

// An id is 12 hex digits, and a name must never be taken for one.
Result<> store_name(Spec& spec, Value name) {
  TRY(check_name(name));
  if (name.size() == 12 && from_hex(name)) return fail("'{}' could be an id", name);
  return store(spec.name, name);
}

Result<> add_label(Spec& spec, Value entry) {
  constexpr std::size_t max_labels = 64;
  const std::string key = variable_name(entry);
  if (key.empty() || !is_utf8(entry)) return fail("expected KEY=VALUE, as text");
  if (entry.size() > 4 * KiB) return fail("a label has at most 4 KiB");
  spec.labels[key] = entry.substr(std::min(key.size() + 1, entry.size()));
  if (spec.labels.size() > max_labels) return fail("there are more than {} labels", max_labels);
  return {};
}

Result<> add_port(Spec& spec, Value text) {
  if (spec.ports.size() == max_ports) return fail("there are more than {} ports", max_ports);
  return append(spec.ports, TRY(PortSpec::parse(text)));
}

Result<> store_sync_interval(Spec& spec, Value text) {
  spec.sync_every = TRY(parse_duration(text));
  if (spec.sync_every < std::chrono::seconds(1)) return fail("'{}' is less than a second", text);
  return {};
}

// clang-format off
constexpr auto all_settings = std::to_array<Setting>({
  {"image", "--image", 0, one, "REF", "An imported image (default: default)",
   [](Spec& s, Value v) { return store(s.image, v); }},
  {"from", "--from", 0, one, "CHECKPOINT", "Start as a copy of this checkpoint, with its settings",
   [](Spec& s, Value v) -> Result<> { return v.empty() ? fail("expected a checkpoint's id or name") : store(s.from, v); }},
  {"mounts", "--volume", 'v', many, "HOST:GUEST[:ro|:rw]", "A file or folder of the working set, read-only unless :rw",
   add_mount},
  {"exclude", "--exclude", 0, many, "GLOB", "Leave these out of mounts",
   [](Spec& s, Value v) { return append(s.workspace.exclude, v); }},
  {"include", "--include", 0, many, "GLOB", "Let these withheld files through",
   [](Spec& s, Value v) { return append(s.workspace.include, v); }},
  {"protect", "--protect", 0, many, "PATH", "Withhold changes to this host file or folder",
   [](Spec& s, Value v) -> Result<> { return v.empty() ? fail("expected a path") : append(s.workspace.protect, v); }},
  {"discard", "--discard", 0, flag, "", "Drop the changes to :rw mounts",
   [](Spec& s, Value v) { return store(s.workspace.discard, v == "true"); }},
  {"changes_to", "--changes-to", 0, one, "DIR", "Put the changes to :rw mounts here, and leave the source alone",
   [](Spec& s, Value v) { return store(s.workspace.changes_to, v); }},
  {"sync_every", "--sync-every", 0, one, "DURATION", "Write the changes back this often, too", store_sync_interval},
  {"workdir", "--workdir", 'w', one, "DIR", "The task's working folder", store_workdir},
  {"env", "--env", 'e', many, "NAME[=VALUE]", "Set a variable; with no value, copy yours",
   [](Spec& s, Value v) { return add_variable(s.env, v); }},
  {"user", "--user", 'u', one, "USER[:GROUP]", "Run as this user (default: the image's, or root)",
   [](Spec& s, Value v) { return store(s.user, v); }},
  {"entrypoint", "--entrypoint", 0, one, "PROGRAM", "Replace the image's entrypoint",
   [](Spec& s, Value v) { return store(s.entrypoint, v); }},
  {"allow_hosts", "--allow-host", 0, many, "HOST[:PORT]", "Allow a name, *.wildcard, address, @preset or @preset:read",
   [](Spec& s, Value v) { return append(s.egress.allow_hosts, v); }},
  {"allow_urls", "--allow-url", 0, many, "'[METHOD,... ]URL[*]'", "Allow only such requests at the URL's host",
   [](Spec& s, Value v) { return append(s.egress.allow_urls, v); }},
  {"deny_hosts", "--deny-host", 0, many, "HOST[:PORT]", "Shut this host, whatever rule allows it",
   [](Spec& s, Value v) { return append(s.egress.deny_hosts, v); }},
  {"ports", "--publish", 'p', many, "[ADDRESS:]HOST_PORT:GUEST_PORT", "Publish a TCP port (default address: 127.0.0.1)",
   add_port},
  {"allow_private", "--allow-private", 0, many, "CIDR", "Let allowed names resolve into this private range",
   [](Spec& s, Value v) { return append(s.egress.allow_private, v); }},
  {"ca_files", "--ca-file", 0, many, "FILE", "Extra roots to trust upstream",
   [](Spec& s, Value v) { return append(s.egress.ca_files, v); }},
  {"upstream_proxy", "--upstream-proxy", 0, one, "URL", "Reach allowed hosts through this HTTP proxy",
   [](Spec& s, Value v) { return store(s.egress.upstream_proxy, v); }},
  {"synthetic_range", "--synthetic-range", 0, one, "CIDR", "The addresses that allowed names get in the guest",
   [](Spec& s, Value v) { return store(s.egress.synthetic_range, v); }},
  {"secrets", "--secret", 0, many, "NAME@HOST[,HOST]", "Use your variable NAME at HOST; the guest sees a placeholder",
   [](Spec& s, Value v) -> Result<> { return append(s.egress.secrets, TRY(parse_secret(v))); }},
  {"secrets_plain", "--secret-plain", 0, many, "NAME", "Give the task the real value of your variable NAME",
   add_plain_secret},
  {"cpus", "--cpus", 0, one, "N", "CPUs, such as 2 or 0.5 (default: 1)", store_cpus},
  {"memory", "--memory", 'm', one, "SIZE", "Guest memory (default: 512M)",
   [](Spec& s, Value v) { return store_size(s.limits.memory, v, 64 * MiB, 512 * GiB); }},
  {"disk", "--disk", 0, one, "SIZE", "Room for all that the task writes (default: 2G)",
   [](Spec& s, Value v) { return store_size(s.limits.disk, v, 8 * MiB, 1024 * GiB); }},
  {"disk_rate", "--disk-rate", 0, one, "SIZE", "Bytes a second that the task may read from disk, and write to it",
   [](Spec& s, Value v) { return store_rate(s.limits.disk_rate, v); }},
  {"net_rate", "--net-rate", 0, one, "SIZE", "Bytes a second that the task may receive, and send",
   [](Spec& s, Value v) { return store_rate(s.limits.net_rate, v); }},
  {"pids", "--pids", 0, one, "N", "Processes and threads (default: 512)", store_pids},
  {"timeout", "--timeout", 0, one, "DURATION", "Wall-clock limit (default: 10m)", store_timeout},
  {"max_output", "--max-output", 0, one, "SIZE", "End the task past this much stdout plus stderr",
   [](Spec& s, Value v) -> Result<> { return store(s.limits.output, TRY(parse_size(v))); }},
  {"cold", "--cold", 0, flag, "", "Boot instead of restoring a template",
   [](Spec& s, Value v) { return store(s.cold, v == "true"); }},
  {"prewarm", "--prewarm", 0, one, "CMD", "Run this shell command once, before the template is saved",
   [](Spec& s, Value v) { return store(s.prewarm, v); }},
  {"name", "--name", 0, one, "NAME", "A name that works wherever the sandbox's id does", store_name},
  {"labels", "--label", 0, many, "KEY=VALUE", "A label, for the log and for `mayfly ls`", add_label},
  {"log", "--log", 0, one, "FILE", "Append the boundary log here (default: a file in the state folder)",
   [](Spec& s, Value v) { return store(s.log, v); }},
});
// clang-format on

// A variable that is also a secret would carry the real value into the guest.
Result<> check_secrets_apart(const Spec& spec) {
  for (const SecretSpec& secret : spec.egress.secrets) {
    for (const auto* list : {&spec.env, &spec.plain_secrets}) {
      const auto same = [&](Value entry) { return variable_name(entry) == secret.name; };
      if (std::any_of(list->begin(), list->end(), same)) {
        return with_field(
            fail("{} is a --secret, so it cannot also be passed to the task in the clear", secret.name),
            "secrets");
      }
    }
  }
  return {};
}

}  // namespace

Result<> check_name(std::string_view name) {
  const auto is_plain = [](unsigned char c) { return c < 0x80 && std::isalnum(c) != 0; };
  const auto is_allowed = [&](char c) { return is_plain(c) || c == '_' || c == '.' || c == '-'; };
  if (!name.empty() && name.size() <= 63 && is_plain(name[0]) && std::ranges::all_of(name, is_allowed))
    return {};
  return fail("'{:.100}' is no name: use up to 63 letters, digits and _.-, and start with a letter or digit",
              name);
}

Result<PortSpec> PortSpec::parse(std::string_view text) {
  const auto take_port = [](std::string_view& rest) {
    const std::size_t colon = rest.rfind(':');
    const auto port = parse_number<std::uint16_t>(rest.substr(colon + 1));
    rest = rest.substr(0, colon == std::string_view::npos ? 0 : colon);
    return port;
  };
  std::string_view rest = text.ends_with("/tcp") ? text.substr(0, text.size() - 4) : text;
  const auto guest_port = take_port(rest);
  const auto host_port = take_port(rest);
  if (guest_port.value_or(0) == 0 || !host_port)
    return fail("'{}' is not [ADDRESS:]HOST_PORT:GUEST_PORT, with TCP ports up to 65535", text);
  if (rest.starts_with('[') && rest.ends_with(']')) rest = rest.substr(1, rest.size() - 2);
  const auto address = rules::Address::parse(rest.empty() || rest == "localhost" ? "127.0.0.1" : rest);
  // A bare number is an address to inet_aton, but here it is surely a port too many.
  if (!address || parse_number<std::uint64_t>(rest)) return fail("'{}' is not an IP address", rest);
  return PortSpec{address->text(), *host_port, *guest_port};
}

std::string PortSpec::host_side() const {
  const bool is_v6 = address.find(':') != std::string::npos;
  return fmt::format("{}:{}", is_v6 ? "[" + address + "]" : address, host_port);
}

std::span<const Setting> settings() { return all_settings; }

const Setting& setting_for(std::string_view key) {
  return *std::find_if(all_settings.begin(), all_settings.end(),
                       [&](const Setting& s) { return s.key == key; });
}

Result<Spec> apply_assignments(std::span<const Assignment> assignments) {
  constexpr std::size_t max_assignments = 4096;
  if (assignments.size() > max_assignments) return fail("there are more than {} settings", max_assignments);
  Spec spec;
  for (const auto& [setting, value, origin] : assignments) {
    if (auto applied = setting->apply(spec, value); !applied)
      return with_field(in_context(origin, applied.error()), setting->key);
  }
  spec.workspace.max_bytes = spec.limits.disk;
  // A task that could add a root to these would decide which servers the next run trusts with its secrets.
  for (const auto& path : spec.egress.ca_files) {
    if (!path.empty()) spec.workspace.protect.push_back(path);
  }
  for (const char* name : {"SSL_CERT_FILE", "SSL_CERT_DIR"}) {
    if (const auto path = environment_variable(name)) spec.workspace.protect.push_back(*path);
  }
  return spec;
}

Result<> check_consistent(const Spec& spec) {
  if (spec.workspace.discard && !spec.workspace.changes_to.empty())
    return with_field(fail("--discard and --changes-to exclude each other"), "discard");
  if (spec.workspace.discard && spec.sync_every)
    return with_field(fail("--discard leaves --sync-every nothing to write back"), "sync_every");
  if (spec.cold && !spec.prewarm.empty())
    return with_field(fail("--prewarm warms a template, which --cold does not use"), "prewarm");
  return check_secrets_apart(spec);
}

Result<Spec> make_spec(std::span<const Assignment> assignments) {
  Spec spec = TRY(apply_assignments(assignments));
  TRY(check_consistent(spec));
  return spec;
}

Result<std::string> secret_value(const std::string& name) {
  if (auto value = environment_variable(name)) return *value;
  return with_hint(fail("the secret {} has no value", name),
                   fmt::format("export {} before running mayfly", name));
}

Result<> take_from_environment(Spec& spec) {
  for (std::string& entry : std::exchange(spec.env, {})) {
    const bool only_named = entry.find('=') == std::string::npos;
    const char* value = only_named ? std::getenv(entry.c_str()) : nullptr;
    if (value != nullptr) entry.append("=").append(value);
    if (!only_named || value != nullptr) spec.env.push_back(std::move(entry));
  }
  for (SecretSpec& secret : spec.egress.secrets) secret.value = TRY(secret_value(secret.name));
  for (std::string& entry : spec.plain_secrets) entry += "=" + TRY(secret_value(entry));
  return {};
}

std::string variable_name(std::string_view entry) { return std::string(entry.substr(0, entry.find('='))); }

void set_variable(std::vector<std::string>& env, const std::string& entry) {
  const std::string name = variable_name(entry);
  std::erase_if(env, [&](Value other) {
    return other.starts_with(name) && (other.size() == name.size() || other[name.size()] == '=');
  });
  env.push_back(entry);
}

}  // namespace mayfly

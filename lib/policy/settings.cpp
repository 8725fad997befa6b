#include "lib/policy/settings.h"

#include <algorithm>
#include <array>
#include <set>

#include "lib/base/process.h"
#include "lib/policy/fields.h"

namespace mayfly {

namespace {

using namespace fields;
using Value = const std::string&;

template <typename T, typename U>
Result<> store(T& kept, U&& value) {
  kept = std::forward<U>(value);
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

template <auto member, std::uint64_t least, std::uint64_t most>
Result<> store_size(Spec& spec, Value text) {
  return store(member_in(spec, member), TRY(parse_size_within(text, least, most)));
}

template <auto member, std::uint64_t least, std::uint64_t most>
Result<> store_mebibytes(Spec& spec, Value text) {
  return store(member_in(spec, member), (TRY(parse_size_within(text, least, most)) + MiB - 1) / MiB * MiB);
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

Result<> add_secret_source(Spec& spec, Value entry) {
  if (variable_name(entry).size() + 1 >= entry.size()) return fail("expected NAME=TEXT");
  return add_variable(spec.secret_from, entry);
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

template <auto member>
Result<> store_interval(Spec& spec, Value text) {
  spec.*member = TRY(parse_duration(text));
  if (spec.*member < std::chrono::seconds(1)) return fail("'{}' is less than a second", text);
  return {};
}

Result<> store_checkpoint(Spec& spec, Value name) {
  return name.empty() ? fail("expected a checkpoint's id or name") : store(spec.from, name);
}

Result<> add_secret(Spec& spec, Value text) { return append(spec.egress.secrets, TRY(parse_secret(text))); }

Result<> add_protected(Spec& spec, Value path) {
  return path.empty() ? fail("expected a path") : append(spec.workspace.protect, path);
}

Result<> add_setup_input(Spec& spec, Value glob) {
  if (glob.empty() || glob.starts_with('/') || std::ranges::count(split(glob, '/'), "..") > 0)
    return fail("'{}' is not a path from the top of a mount, such as package-lock.json", glob);
  return append(spec.setup.inputs, glob);
}

// Saves each path once. apply_assignments() adds paths, which would otherwise pile up in copies of copies.
Texts save_protected(const Spec& spec) {
  const std::set<std::string> paths(spec.workspace.protect.begin(), spec.workspace.protect.end());
  return {paths.begin(), paths.end()};
}

// An empty value stands for a URL that held a password.
Texts save_proxy(const Spec& spec) {
  const std::string& url = spec.egress.upstream_proxy;
  return url.find('@') == std::string::npos ? saved(url) : Texts{""};
}

Texts save_plain_secrets(const Spec& spec) {
  Texts names;
  for (const auto& entry : spec.plain_secrets) names.push_back(variable_name(entry));
  return names;
}

// With a plain array, the compiler names the trait that a row lacks.
// clang-format off
constexpr Setting all_settings[] = {
  {.key = "image", .flag = "--image", .value_name = "REF", .example = "debian:13",
   .help = "An imported image (default: default)",
   .field = field<&Spec::image>(),
   .host_file = HostFile::none, .for_tenants = ForTenants::allowed, .in_copy = InCopy::fixed, .in_build = InBuild::left_out},
  {.key = "from", .flag = "--from", .value_name = "CHECKPOINT", .example = "prepared",
   .help = "Start as a copy of this checkpoint, with its settings",
   .field = field<&Spec::from>(store_checkpoint),
   .host_file = HostFile::none, .for_tenants = ForTenants::allowed, .in_copy = InCopy::unused, .in_build = InBuild::left_out},
  {.key = "mounts", .flag = "--volume", .letter = 'v', .value_name = "HOST:GUEST[:ro|:rw]", .example = "/srv/app:/work:rw",
   .help = "A file or folder of the working set, read-only unless :rw",
   .field = field<&WorkspaceSpec::mounts>(add_mount),
   .host_file = HostFile::mount, .for_tenants = ForTenants::by_client, .in_copy = InCopy::fixed, .in_build = InBuild::local},
  {.key = "exclude", .flag = "--exclude", .value_name = "GLOB", .example = "*.log",
   .help = "Leave these out of mounts",
   .field = field<&WorkspaceSpec::exclude>(),
   .host_file = HostFile::none, .for_tenants = ForTenants::by_client, .in_copy = InCopy::fixed, .in_build = InBuild::local},
  {.key = "include", .flag = "--include", .value_name = "GLOB", .example = ".env",
   .help = "Let these withheld files through",
   .field = field<&WorkspaceSpec::include>(),
   .host_file = HostFile::none, .for_tenants = ForTenants::by_client, .in_copy = InCopy::fixed, .in_build = InBuild::local},
  {.key = "protect", .flag = "--protect", .value_name = "PATH", .example = "/srv/app/Makefile",
   .help = "Withhold changes to this host file or folder",
   .field = field<&WorkspaceSpec::protect>(add_protected, save_protected),
   .host_file = HostFile::protected_path, .for_tenants = ForTenants::by_client, .in_copy = InCopy::inherited, .in_build = InBuild::local},
  {.key = "skip_ignored", .flag = "--skip-ignored", .example = "true",
   .help = "Leave what git ignores on its own side, in both directions",
   .field = field<&WorkspaceSpec::skip_ignored>(),
   .host_file = HostFile::none, .for_tenants = ForTenants::by_client, .in_copy = InCopy::fixed, .in_build = InBuild::local},
  {.key = "live", .flag = "--live", .example = "true",
   .help = "Carry edits both ways: before, during and after each command",
   .field = field<&WorkspaceSpec::live>(),
   .host_file = HostFile::none, .for_tenants = ForTenants::allowed, .in_copy = InCopy::own, .in_build = InBuild::left_out},
  {.key = "discard", .flag = "--discard", .example = "true",
   .help = "Drop the changes to :rw mounts",
   .field = field<&WorkspaceSpec::discard>(),
   .host_file = HostFile::none, .for_tenants = ForTenants::allowed, .in_copy = InCopy::inherited, .in_build = InBuild::local},
  {.key = "changes_to", .flag = "--changes-to", .value_name = "DIR", .example = "/srv/review",
   .help = "Put the changes to :rw mounts here, and leave the source alone",
   .field = field<&WorkspaceSpec::changes_to>(),
   .host_file = HostFile::written_folder, .for_tenants = ForTenants::by_client, .in_copy = InCopy::own, .in_build = InBuild::local},
  {.key = "sync_every", .flag = "--sync-every", .value_name = "DURATION", .example = "30s",
   .help = "Write the changes back this often, too",
   .field = field<&Spec::sync_every>(store_interval<&Spec::sync_every>),
   .host_file = HostFile::none, .for_tenants = ForTenants::refused, .in_copy = InCopy::own, .in_build = InBuild::local},
  {.key = "workdir", .flag = "--workdir", .letter = 'w', .value_name = "DIR", .example = "/work",
   .help = "The task's working folder",
   .field = field<&Spec::workdir>(store_workdir),
   .host_file = HostFile::none, .for_tenants = ForTenants::allowed, .in_copy = InCopy::inherited, .in_build = InBuild::left_out},
  {.key = "env", .flag = "--env", .letter = 'e', .value_name = "NAME[=VALUE]", .example = "CI=1",
   .help = "Set a variable; with no value, copy yours",
   .field = field<&Spec::env, ValueType::map>([](Spec& s, Value v) { return add_variable(s.env, v); }),
   .host_file = HostFile::none, .for_tenants = ForTenants::allowed, .in_copy = InCopy::inherited, .in_build = InBuild::local},
  {.key = "user", .flag = "--user", .letter = 'u', .value_name = "USER[:GROUP]", .example = "nobody",
   .help = "Run as this user (default: the image's, or root)",
   .field = field<&Spec::user>(),
   .host_file = HostFile::none, .for_tenants = ForTenants::allowed, .in_copy = InCopy::fixed, .in_build = InBuild::left_out},
  {.key = "entrypoint", .flag = "--entrypoint", .value_name = "PROGRAM", .example = "/bin/sh",
   .help = "Replace the image's entrypoint",
   .field = field<&Spec::entrypoint>(),
   .host_file = HostFile::none, .for_tenants = ForTenants::allowed, .in_copy = InCopy::inherited, .in_build = InBuild::left_out},
  {.key = "allow_hosts", .flag = "--allow-host", .value_name = "HOST[:PORT]", .example = "@pypi:read",
   .help = "Allow a name, *.wildcard, address, @preset or @preset:read",
   .field = field<&EgressSpec::allow_hosts>(),
   .host_file = HostFile::none, .for_tenants = ForTenants::allowed, .in_copy = InCopy::inherited, .in_build = InBuild::anywhere},
  {.key = "allow_urls", .flag = "--allow-url", .value_name = "'[METHOD,... ]URL[*]'", .example = "GET https://example.org/docs/*",
   .help = "Allow only such requests at the URL's host",
   .field = field<&EgressSpec::allow_urls>(),
   .host_file = HostFile::none, .for_tenants = ForTenants::allowed, .in_copy = InCopy::inherited, .in_build = InBuild::anywhere},
  {.key = "deny_hosts", .flag = "--deny-host", .value_name = "HOST[:PORT]", .example = "gist.github.com",
   .help = "Shut this host, whatever rule allows it",
   .field = field<&EgressSpec::deny_hosts>(),
   .host_file = HostFile::none, .for_tenants = ForTenants::allowed, .in_copy = InCopy::inherited, .in_build = InBuild::anywhere},
  {.key = "denial_text", .flag = "--denial-text", .value_name = "TEXT", .example = "Ask for {}",
   .help = "Answer web requests to other hosts with a 403 and this text; {} is the flag that would allow one",
   .field = field<&EgressSpec::denial_text>(),
   .host_file = HostFile::none, .for_tenants = ForTenants::allowed, .in_copy = InCopy::own, .in_build = InBuild::left_out},
  {.key = "ports", .flag = "--publish", .letter = 'p', .value_name = "[ADDRESS:]HOST_PORT:GUEST_PORT", .example = "8080:80",
   .help = "Publish a TCP port (default address: 127.0.0.1)",
   .field = field<&Spec::ports>(add_port),
   .host_file = HostFile::none, .for_tenants = ForTenants::refused, .in_copy = InCopy::own, .in_build = InBuild::left_out},
  {.key = "allow_private", .flag = "--allow-private", .value_name = "CIDR", .example = "10.1.0.0/16",
   .help = "Let allowed names resolve into this private range",
   .field = field<&EgressSpec::allow_private>(),
   .host_file = HostFile::none, .for_tenants = ForTenants::allowed, .in_copy = InCopy::inherited, .in_build = InBuild::local},
  {.key = "ca_files", .flag = "--ca-file", .value_name = "FILE", .example = "/srv/company.pem",
   .help = "Extra roots to trust upstream",
   .field = field<&EgressSpec::ca_files>(),
   .host_file = HostFile::read_file, .for_tenants = ForTenants::refused, .in_copy = InCopy::inherited, .in_build = InBuild::local},
  {.key = "upstream_proxy", .flag = "--upstream-proxy", .value_name = "URL", .example = "http://proxy.example.com:3128",
   .help = "Reach allowed hosts through this HTTP proxy",
   .field = field<&EgressSpec::upstream_proxy>(apply_as_given<&EgressSpec::upstream_proxy>, save_proxy),
   .host_file = HostFile::none, .for_tenants = ForTenants::allowed, .in_copy = InCopy::inherited, .in_build = InBuild::local},
  {.key = "synthetic_range", .flag = "--synthetic-range", .value_name = "CIDR", .example = "198.18.0.0/16",
   .help = "The addresses that allowed names get in the guest",
   .field = field<&EgressSpec::synthetic_range>(),
   .host_file = HostFile::none, .for_tenants = ForTenants::allowed, .in_copy = InCopy::fixed, .in_build = InBuild::local},
  {.key = "secrets", .flag = "--secret", .value_name = "NAME@HOST[,HOST]", .example = "TOKEN@example.com",
   .help = "Use your variable NAME at HOST; the guest sees a placeholder",
   .field = field<&EgressSpec::secrets>(add_secret),
   .host_file = HostFile::none, .for_tenants = ForTenants::allowed, .in_copy = InCopy::inherited, .in_build = InBuild::local},
  {.key = "secret_from", .flag = "--secret-from", .value_name = "NAME=TEXT", .example = "GITHUB_TOKEN=gh auth token",
   .help = "Take a secret's value from this shell text, and again when it is old or refused",
   .field = field<&Spec::secret_from, ValueType::map>(add_secret_source),
   .host_file = HostFile::none, .for_tenants = ForTenants::refused, .in_copy = InCopy::own, .in_build = InBuild::left_out},
  {.key = "allow_credentials", .flag = "--allow-credentials", .value_name = "HOST[:PORT]", .example = "ghcr.io",
   .help = "Let the task use credentials of its own at this host, which has a secret",
   .field = field<&EgressSpec::allow_credentials>(),
   .host_file = HostFile::none, .for_tenants = ForTenants::allowed, .in_copy = InCopy::inherited, .in_build = InBuild::local},
  {.key = "secrets_plain", .flag = "--secret-plain", .value_name = "NAME", .example = "TOKEN",
   .help = "Give the task the real value of your variable NAME",
   .field = field<&Spec::plain_secrets>(add_plain_secret, save_plain_secrets),
   .host_file = HostFile::none, .for_tenants = ForTenants::allowed, .in_copy = InCopy::inherited, .in_build = InBuild::local},
  {.key = "cpus", .flag = "--cpus", .value_name = "N", .example = "0.5",
   .help = "CPUs, such as 2 or 0.5 (default: 1)",
   .field = field<&Limits::cpus>(store_cpus),
   .host_file = HostFile::none, .for_tenants = ForTenants::allowed, .in_copy = InCopy::same_vcpus, .in_build = InBuild::anywhere},
  {.key = "memory", .flag = "--memory", .letter = 'm', .value_name = "SIZE", .example = "256M",
   .help = "Guest memory (default: 512M)",
   .field = field<&Limits::memory>(store_mebibytes<&Limits::memory, 64 * MiB, 512 * GiB>),
   .host_file = HostFile::none, .for_tenants = ForTenants::allowed, .in_copy = InCopy::fixed, .in_build = InBuild::anywhere},
  {.key = "disk", .flag = "--disk", .value_name = "SIZE", .example = "1G",
   .help = "Room for all that the task writes (default: 2G)",
   .field = field<&Limits::disk>(store_mebibytes<&Limits::disk, 8 * MiB, 1024 * GiB>),
   .host_file = HostFile::none, .for_tenants = ForTenants::allowed, .in_copy = InCopy::fixed, .in_build = InBuild::anywhere},
  {.key = "disk_rate", .flag = "--disk-rate", .value_name = "SIZE", .example = "20M",
   .help = "Bytes a second that the task may read from disk, and write to it",
   .field = field<&Limits::disk_rate>(store_size<&Limits::disk_rate, KiB, 1024 * GiB>),
   .host_file = HostFile::none, .for_tenants = ForTenants::allowed, .in_copy = InCopy::inherited, .in_build = InBuild::local},
  {.key = "net_rate", .flag = "--net-rate", .value_name = "SIZE", .example = "5M",
   .help = "Bytes a second that the task may receive, and send",
   .field = field<&Limits::net_rate>(store_size<&Limits::net_rate, KiB, 1024 * GiB>),
   .host_file = HostFile::none, .for_tenants = ForTenants::allowed, .in_copy = InCopy::inherited, .in_build = InBuild::local},
  {.key = "pids", .flag = "--pids", .value_name = "N", .example = "100",
   .help = "Processes and threads (default: 512)",
   .field = field<&Limits::pids, ValueType::integer>(store_pids),
   .host_file = HostFile::none, .for_tenants = ForTenants::allowed, .in_copy = InCopy::inherited, .in_build = InBuild::anywhere},
  {.key = "timeout", .flag = "--timeout", .value_name = "DURATION", .example = "5m",
   .help = "Wall-clock limit (default: 10m)",
   .field = field<&Limits::timeout>(store_timeout),
   .host_file = HostFile::none, .for_tenants = ForTenants::allowed, .in_copy = InCopy::inherited, .in_build = InBuild::anywhere},
  {.key = "idle_timeout", .flag = "--idle-timeout", .value_name = "DURATION", .example = "30m",
   .help = "End a kept sandbox that has had no command or connection for this long",
   .field = field<&Spec::idle_timeout>(store_interval<&Spec::idle_timeout>),
   .host_file = HostFile::none, .for_tenants = ForTenants::allowed, .in_copy = InCopy::inherited, .in_build = InBuild::left_out},
  {.key = "max_output", .flag = "--max-output", .value_name = "SIZE", .example = "10M",
   .help = "End the task past this much stdout plus stderr",
   .field = field<&Limits::output>(store_size<&Limits::output, 0, UINT64_MAX>),
   .host_file = HostFile::none, .for_tenants = ForTenants::allowed, .in_copy = InCopy::inherited, .in_build = InBuild::local},
  {.key = "cold", .flag = "--cold", .example = "true",
   .help = "Boot instead of restoring a template",
   .field = field<&Spec::cold>(),
   .host_file = HostFile::none, .for_tenants = ForTenants::allowed, .in_copy = InCopy::unused, .in_build = InBuild::left_out},
  {.key = "prewarm", .flag = "--prewarm", .value_name = "CMD", .example = "python3 -c pass",
   .help = "Run this shell command once, before the template is saved",
   .field = field<&Spec::prewarm>(),
   .host_file = HostFile::none, .for_tenants = ForTenants::allowed, .in_copy = InCopy::unused, .in_build = InBuild::left_out},
  {.key = "setup", .flag = "--setup", .value_name = "TEXT", .example = "npm ci",
   .help = "Start from a checkpoint in which this shell text has run",
   .field = field<&SetupSpec::command>(),
   .host_file = HostFile::none, .for_tenants = ForTenants::allowed, .in_copy = InCopy::own, .in_build = InBuild::left_out},
  {.key = "setup_inputs", .flag = "--setup-input", .value_name = "GLOB", .example = "package-lock.json",
   .help = "Run the set-up again when these files of a mount change",
   .field = field<&SetupSpec::inputs>(add_setup_input),
   .host_file = HostFile::none, .for_tenants = ForTenants::allowed, .in_copy = InCopy::own, .in_build = InBuild::left_out},
  {.key = "setup_allow_hosts", .flag = "--setup-allow-host", .value_name = "HOST[:PORT]", .example = "@npm:read",
   .help = "Allow this host for the set-up alone",
   .field = field<&SetupSpec::allow_hosts>(),
   .host_file = HostFile::none, .for_tenants = ForTenants::allowed, .in_copy = InCopy::own, .in_build = InBuild::left_out},
  {.key = "name", .flag = "--name", .value_name = "NAME", .example = "attempt-1",
   .help = "A name that works wherever the sandbox's id does",
   .field = field<&Spec::name>(store_name),
   .host_file = HostFile::none, .for_tenants = ForTenants::allowed, .in_copy = InCopy::own, .in_build = InBuild::left_out},
  {.key = "labels", .flag = "--label", .value_name = "KEY=VALUE", .example = "batch=7",
   .help = "A label, for the log and for `mayfly ls`",
   .field = field<&Spec::labels, ValueType::map>(add_label),
   .host_file = HostFile::none, .for_tenants = ForTenants::allowed, .in_copy = InCopy::inherited, .in_build = InBuild::local},
  {.key = "log", .flag = "--log", .value_name = "FILE", .example = "/srv/run.jsonl",
   .help = "Append the boundary log here (default: a file in the state folder)",
   .field = field<&Spec::log>(),
   .host_file = HostFile::written_file, .for_tenants = ForTenants::refused, .in_copy = InCopy::own, .in_build = InBuild::local},
};
// clang-format on

static_assert(std::ranges::all_of(all_settings,
                                  [](const Setting& one) {
                                    return one.key && one.flag && one.example && one.help;
                                  }),
              "a row lacks one of its texts");
static_assert(std::ranges::none_of(all_settings,
                                   [](const Setting& one) {
                                     return one.host_file != HostFile::none &&
                                            one.for_tenants == ForTenants::allowed;
                                   }),
              "no tenant may name a file on the server");

bool opens_a_file(const Setting& setting) {
  return setting.host_file != HostFile::none && setting.host_file != HostFile::protected_path;
}

}  // namespace

std::span<const Setting> settings() { return all_settings; }

const Setting* find_setting(std::string_view key) {
  const auto* found = std::ranges::find(all_settings, key, &Setting::key);
  return found == std::end(all_settings) ? nullptr : found;
}

const Setting& setting_for(std::string_view key) { return *find_setting(key); }

Result<Spec> apply_assignments(std::span<const Assignment> assignments) {
  constexpr std::size_t max_assignments = 4096;
  if (assignments.size() > max_assignments) return fail("there are more than {} settings", max_assignments);
  Spec spec;
  for (const auto& [setting, value, origin] : assignments) {
    if (auto applied = setting->field.apply(spec, value); !applied)
      return with_field(in_context(origin, applied.error()), setting->key);
  }
  spec.workspace.max_bytes = spec.limits.disk;
  // A task that could add a root to these would decide which servers the next run trusts with its secrets.
  for (const auto& path : spec.egress.ca_files) {
    if (!path.empty()) spec.workspace.protect.push_back(path);
  }
  for (const char* name : trust_variables) {
    if (const auto path = environment_variable(name)) spec.workspace.protect.push_back(*path);
  }
  return spec;
}

Result<Spec> make_spec(std::span<const Assignment> assignments) {
  Spec spec = TRY(apply_assignments(assignments));
  TRY(check_consistent(spec));
  return spec;
}

std::vector<NamedFile> files_named_by(Spec& spec) {
  std::vector<NamedFile> files;
  for (const Setting& setting : all_settings) {
    if (!opens_a_file(setting)) continue;
    for (std::string* path : setting.field.texts(spec)) files.push_back({setting, *path});
  }
  return files;
}

Result<std::string> change_path_in(const Setting& setting, const std::string& value, ChangePath change) {
  if (!opens_a_file(setting) || value.empty()) return value;
  if (setting.host_file != HostFile::mount) return change(value);
  MountSpec mount = TRY(parse_mount(value));
  mount.host = TRY(change(mount.host));
  return mount.text();
}

}  // namespace mayfly

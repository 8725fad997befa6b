#include "lib/policy/spec.h"

#include <algorithm>
#include <cstdlib>

#include "lib/base/error_kind.h"
#include "lib/base/process.h"
#include "lib/base/text.h"
#include "lib/rules/address.h"
#include "lib/rules/settings.h"

namespace mayfly {
namespace {

using Value = const std::string&;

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

// So would a variable that holds a secret's value. Short values are not looked for, since a variable may hold
// one by chance.
Result<> check_values_apart(const Spec& spec) {
  constexpr std::size_t shortest_key = 12;
  for (const SecretSpec& secret : spec.egress.secrets) {
    for (const auto& entry : spec.env) {
      if (secret.value.size() < shortest_key ||
          entry.find(secret.value, entry.find('=')) == std::string::npos)
        continue;
      return with_hint(fail(ErrorKind::invalid, "the variable {} holds the value of the secret {}",
                            variable_name(entry), secret.name),
                       "make it a --secret too, or leave it out");
    }
  }
  return {};
}

// `value_of` is given a secret's name, and the flag that would pass the secret on.
Result<> fill_values(Spec& spec, const auto& value_of) {
  for (SecretSpec& secret : spec.egress.secrets) {
    const std::string flag = "--secret " + shell_quote(secret.name + "@" + join(secret.hosts, ","));
    secret.value = TRY(value_of(secret.name, flag));
  }
  for (std::string& entry : spec.plain_secrets)
    entry += "=" + TRY(value_of(entry, "--secret-plain " + shell_quote(entry)));
  return check_values_apart(spec);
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

Result<MountSpec> parse_mount(std::string_view text) {
  std::string_view rest = text;
  MountSpec mount{.writable = rest.ends_with(":rw")};
  if (mount.writable || rest.ends_with(":ro")) rest.remove_suffix(3);
  const auto colon = rest.rfind(':');
  if (colon == 0 || colon == std::string_view::npos || !rest.substr(colon + 1).starts_with('/')) {
    return with_hint(fail("cannot read the mount '{}'", text),
                     "write HOST:GUEST, HOST:GUEST:ro or HOST:GUEST:rw, where GUEST is an absolute path");
  }
  mount.host = rest.substr(0, colon);
  mount.guest = rest.substr(colon + 1);
  return mount;
}

Result<SecretSpec> parse_secret(std::string_view text) {
  const auto at = text.find('@');
  SecretSpec spec{.name = std::string(text.substr(0, at))};
  if (at != std::string_view::npos) {
    for (const auto host : split(text.substr(at + 1), ',')) spec.hosts.emplace_back(trim(host));
  }
  TRY(rules::parse_secret_scope(spec));
  return spec;
}

Result<> check_consistent(const Spec& spec) {
  if (spec.workspace.discard && !spec.workspace.changes_to.empty())
    return with_field(fail("--discard and --changes-to exclude each other"), "discard");
  if (spec.workspace.discard && spec.sync_every)
    return with_field(fail("--discard leaves --sync-every nothing to write back"), "sync_every");
  if (spec.workspace.live && spec.sync_every)
    return with_field(fail("--live writes changes back at once, so it excludes --sync-every"), "sync_every");
  if (spec.cold && !spec.prewarm.empty())
    return with_field(fail("--prewarm warms a template, which --cold does not use"), "prewarm");
  return check_secrets_apart(spec);
}

Result<> fill_secrets(Spec& spec, const std::map<std::string, std::string>& values) {
  return fill_values(spec, [&](Value name, Value flag) -> Result<std::string> {
    const auto found = values.find(name);
    if (found != values.end() && !found->second.empty()) return found->second;
    return with_hint(fail(ErrorKind::invalid, "the secret {} has no value", name),
                     fmt::format("only variables that you name are passed on: add {}", flag));
  });
}

std::map<std::string, std::string> secret_values(const Spec& spec) {
  std::map<std::string, std::string> values;
  for (const SecretSpec& secret : spec.egress.secrets) values[secret.name] = secret.value;
  for (const auto& entry : spec.plain_secrets)
    values[variable_name(entry)] = entry.substr(entry.find('=') + 1);
  return values;
}

void take_variables(Spec& spec) {
  for (std::string& entry : std::exchange(spec.env, {})) {
    const bool only_named = entry.find('=') == std::string::npos;
    const char* value = only_named ? std::getenv(entry.c_str()) : nullptr;
    if (value != nullptr) entry.append("=").append(value);
    if (!only_named || value != nullptr) spec.env.push_back(std::move(entry));
  }
}

Result<> take_from_environment(Spec& spec) {
  take_variables(spec);
  for (const auto& source : spec.secret_from) {
    const std::string name = variable_name(source);
    if (std::ranges::count(spec.egress.secrets, name, &SecretSpec::name) == 0)
      return with_hint(fail("--secret-from {}: there is no such secret", name),
                       fmt::format("add --secret {}@HOST", name));
  }
  return fill_values(spec, [&](Value name, Value /*flag*/) -> Result<std::string> {
    if (std::ranges::count(spec.secret_from, name, variable_name) > 0) return "not yet known";
    if (auto value = environment_variable(name)) return *value;
    return with_hint(fail("the secret {} has no value", name),
                     fmt::format("export {} before running mayfly", name));
  });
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

// The settings of a sandbox. Each is one row of the table in settings.cpp, and all that treats settings alike
// reads that table: flags, policy files, the API's schema, ceilings, tenants, copies and builds.
#pragma once

#include <array>
#include <span>
#include <variant>

#include "lib/policy/spec.h"

namespace mayfly {

// A member that a row cannot leave out, since it has no default.
template <typename T>
class Required {
 public:
  constexpr Required(T value) : value_(value) {}
  constexpr operator T() const { return value_; }

 private:
  T value_;
};

// How a value is written. A list may be given many times, and a map is a list of KEY=VALUE.
enum class ValueType { flag, text, list, map, number, integer, size, duration };

// Where a setting's value is kept in a Spec. fields.h makes these.
struct Field {
  using Apply = Result<> (*)(Spec& spec, const std::string& value);
  using Save = std::vector<std::string> (*)(const Spec& spec);
  using Texts = std::vector<std::string*> (*)(Spec& spec);
  using Limit = std::variant<std::monostate, double Limits::*, std::uint64_t Limits::*,
                             std::optional<std::uint64_t> Limits::*, Duration Limits::*>;

  Required<ValueType> type;
  Apply apply;  // a flag's value is "true" or "false"
  Save save;    // the values that would set it again, for a checkpoint. They never hold a secret
  Texts texts;  // the values that it keeps as they were given; of a mount, the host's side
  Limit limit;  // if it is a member of Limits
};

// What Mayfly does with the file that a value names on the host.
enum class HostFile {
  none,
  protected_path,  // never opens it
  mount,
  read_file,
  written_file,
  written_folder,
};

// Whether a tenant may give a setting to a gateway.
enum class ForTenants {
  allowed,
  refused,
  by_client,  // refused, but the CLI applies it to the mounts that it sends
};

// What a copy, or a resumed sandbox, has of the setting.
enum class InCopy {
  inherited,   // the saved value. A new one replaces it, or adds to a list
  fixed,       // the saved value, on which the guest has built. It may be repeated, so one policy serves both
  same_vcpus,  // as `inherited`, if the number of vCPUs stays
  own,         // a copy starts without it. A resumed sandbox keeps it, unless new values replace it
  unused,      // it says how a VM boots, which a copy does not do
};

// Whether the steps of a Dockerfile's build take the setting.
enum class InBuild {
  left_out,  // the Dockerfile decides it, or it means nothing for a step
  local,     // from `mayfly image build`
  anywhere,  // from the API too
};

struct Setting {
  bool is_flag() const { return field.type == ValueType::flag; }
  bool is_list() const { return field.type == ValueType::list || field.type == ValueType::map; }
  bool is_limit() const { return field.limit.index() != 0; }

  const char* key;   // in a policy file
  const char* flag;  // on a command line
  char letter = 0;   // its short flag
  const char* value_name = "";
  const char* example;  // a value other than the default, for the schema and for the tests of every row
  const char* help;
  Field field;
  Required<HostFile> host_file;
  Required<ForTenants> for_tenants;
  Required<InCopy> in_copy;
  Required<InBuild> in_build;
};

std::span<const Setting> settings();

// Null if there is none.
const Setting* find_setting(std::string_view key);
// For a key that is known to exist.
const Setting& setting_for(std::string_view key);

// One value for one setting. A later one replaces an earlier, or for a list adds to it.
struct Assignment {
  const Setting* setting;
  std::string value;
  std::string origin;  // names it in errors: the flag, or the file and key
};

// These name the roots by which Mayfly trusts servers, so no task may change their files.
inline constexpr std::array trust_variables{"MAYFLY_CA_FILE", "SSL_CERT_FILE", "SSL_CERT_DIR"};

// Applies the assignments in order. An error starts with the origin of the one at fault.
Result<Spec> apply_assignments(std::span<const Assignment> assignments);
// The same, and then check_consistent().
Result<Spec> make_spec(std::span<const Assignment> assignments);

// A host file that Mayfly opens for a spec.
struct NamedFile {
  const Setting& setting;
  std::string& path;  // in the spec
};
std::vector<NamedFile> files_named_by(Spec& spec);

// A setting's value, with `change` applied to the host file that it names, if Mayfly opens one.
using ChangePath = Result<std::string> (*)(const std::string& path);
Result<std::string> change_path_in(const Setting& setting, const std::string& value, ChangePath change);

}  // namespace mayfly

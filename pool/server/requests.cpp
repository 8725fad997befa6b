#include "pool/server/requests.h"

#include <algorithm>
#include <climits>
#include <map>
#include <nlohmann/json.hpp>

#include "lib/api/refusal.h"
#include "lib/base/base64.h"
#include "lib/base/text.h"
#include "lib/policy/files.h"
#include "pool/ceilings.h"
#include "pool/server/body.h"
#include "sandbox/mounts/path_marks.h"

namespace mayfly::pool {
namespace {

constexpr std::uint64_t largest_buffer = 64 * MiB;

using api::invalid;
using Values = std::map<std::string, std::string>;

bool decode_strings(Json& value) {
  if (value.is_structured()) return std::all_of(value.begin(), value.end(), decode_strings);
  if (!value.is_string()) return true;
  auto bytes = from_base64(value.get_ref<const std::string&>());
  if (bytes) value = std::move(*bytes);
  return bytes.has_value();
}

// JSON holds only Unicode. So that arguments and paths can be any bytes, all strings may come encoded.
Result<Json> parse_body(std::string_view body) {
  Json value = TRY(parse_json(trim(body).empty() ? "{}" : body, max_request_values));
  if (!value.contains("encoding")) return value;
  if (value["encoding"] != "base64") return invalid("encoding", R"(expected "base64")");
  value.erase("encoding");
  for (auto field = value.begin(); field != value.end(); ++field) {
    if (!decode_strings(*field)) return invalid(field.key().substr(0, 100), "a string is not base64");
  }
  return value;
}

template <typename Read>
auto read_body(std::string_view body, Read read) -> decltype(read(std::declval<JsonObject&>())) {
  const Json value = TRY(blame("", parse_body(body)));
  JsonObject object(value);
  auto request = read(object);
  if (!request && request.error().kind == ErrorKind::forbidden) return request;
  return blame("", std::move(request));
}

// A body that has the fields of one struct, and no others.
template <HasFields T>
Result<T> read_whole(std::string_view body, std::initializer_list<const char*> required = {}) {
  return read_body(body, [&](JsonObject& object) -> Result<T> {
    object.require(required);
    T request = read_part<T>(object);
    TRY(object.finish());
    return request;
  });
}

agent::WindowSize size_of(const api::Window& window) {
  return {static_cast<std::uint16_t>(window.rows.value), static_cast<std::uint16_t>(window.columns.value)};
}

std::optional<std::string> read_input(JsonObject& object, api::Command& asked) {
  if (!asked.stdin_base64) return asked.stdin ? std::optional(std::move(asked.stdin->bytes)) : std::nullopt;
  if (asked.stdin) object.refuse("stdin_base64", "this and stdin exclude each other");
  auto bytes = from_base64(*asked.stdin_base64);
  if (!bytes) object.refuse("stdin_base64", "this is not base64");
  return bytes;
}

void read_max_buffer(JsonObject& object, CommandRequest& request) {
  request.max_buffer = read_size(object, "max_buffer").value_or(request.max_buffer);
  if (request.max_buffer > largest_buffer)
    object.refuse("max_buffer",
                  fmt::format("the most is {}; stream more than that", format_size(largest_buffer)));
}

CommandRequest read_command(JsonObject& object, bool detached = false) {
  auto asked = read_part<api::Command>(object);
  CommandRequest request{.exec = {.argv = asked.command, .detached = detached},
                         .input = read_input(object, asked),
                         .stream = asked.stream};
  read_max_buffer(object, request);
  if (detached && request.stream)
    object.refuse("stream", "a detached command's output is read by attaching to it");
  if (asked.stdin_open && (request.input || !(request.stream || detached)))
    object.refuse("stdin_open", "this needs stream or detach, and excludes stdin");
  request.exec.input = asked.stdin_open || request.input;
  if (asked.terminal) request.exec.terminal = size_of(*asked.terminal);
  std::size_t size = 0;
  for (const auto& word : request.exec.argv) size += word.size() + sizeof size;
  if (size > agent::max_request_size)
    object.refuse("command", "it is over " + format_size(agent::max_request_size));
  return request;
}

Result<> take_secrets(Spec& spec, const Values& values) {
  TRY(api::blame_by_name("secret_values", fill_secrets(spec, values)));
  const Values used = secret_values(spec);
  for (const auto& [name, value] : values) {
    if (!used.contains(name))
      return invalid("secret_values", name + " is in neither secrets nor secrets_plain");
  }
  return {};
}

Result<Spec> make_own_spec(const std::vector<Assignment>& assignments) {
  Spec spec = TRY(apply_assignments(assignments));
  TRY(api::blame_by_name("", check_consistent(spec)));
  for (const auto& entry : spec.env) {
    if (entry.find('=') == std::string::npos)
      return invalid("env", entry + " needs a value, since the pool gives out none of its own variables");
  }
  return spec;
}

// Call it after reading any other fields.
Result<GivenPolicy> read_given(JsonObject& object, const Tenant* tenant) {
  GivenPolicy given{read_policy(object, "")};
  if (object.find("secret_values") != nullptr) take_field(object, "secret_values", given.secret_values);
  const auto marks = object.texts("path_marks");
  TRY(object.finish());
  if (tenant != nullptr) {
    TRY(Tenant::check_settings(given.settings));
    if (!marks.empty()) return Tenant::refuse_setting("path_marks");
  }
  for (const std::string& mark : marks) TRY(api::blame_by_name("path_marks", check_path_mark(mark)));
  return given;
}

Result<GivenPolicy> read_changes(JsonObject& object, const Tenant* tenant) {
  if (object.find("from") != nullptr)
    return invalid("from", "this starts from the sandbox, and from no checkpoint");
  if (object.find("disks") != nullptr)
    return invalid("disks", "a copy has those of the sandbox that was saved");
  return read_given(object, tenant);
}

Result<Spec> complete_spec(std::vector<Assignment> assignments, std::vector<Assignment> more,
                           const Values& secrets, bool inherits = false) {
  std::ranges::move(more, std::back_inserter(assignments));
  Spec spec = TRY(make_own_spec(assignments));
  TRY(take_secrets(spec, secrets));
  TRY(api::blame_by_name("", validate(spec.egress, inherits || !spec.from.empty())));
  return spec;
}

void check_chunks(JsonObject& object, const std::vector<std::string>& hashes) {
  if (!std::ranges::all_of(hashes, is_sha256))
    object.refuse("pieces", "expected SHA-256 hashes, in lower-case hex");
}

Result<std::vector<SentDisk>> read_sent_disks(JsonObject& object) {
  std::vector<SentDisk> disks;
  for (const Json* entry : object.array("disks")) {
    if (disks.size() == max_mounts)
      return invalid("disks", fmt::format("there are more than {}", max_mounts));
    JsonObject disk(*entry);
    disk.require({"guest", "pieces"});
    const auto [guest, writable, single_file, pieces, left_out] = read_part<api::SentDisk>(disk);
    check_chunks(disk, pieces);
    const auto list = from_base64(left_out);
    if (!list) disk.refuse("left_out", "expected base64");
    disks.push_back({guest, writable, single_file, pieces, list.value_or("")});
    if (!guest.starts_with('/') || guest.size() >= PATH_MAX)
      disk.refuse("guest", "expected an absolute path");
    if (const auto read = disk.finish(); !read) return invalid("disks", read.error().message);
  }
  return disks;
}

Result<Spec> read_spec(JsonObject& object, const Principal& principal) {
  std::vector<SentDisk> disks = TRY(read_sent_disks(object));
  GivenPolicy given = TRY(read_given(object, principal.tenant));
  std::vector<Assignment> defaults = principal.defaults;
  if (principal.tenant != nullptr) {
    // A checkpoint has rules of its own, even if they allow nothing.
    const bool has_rules = std::ranges::any_of(std::array{"allow_hosts", "allow_urls", "from"},
                                               [&](const char* key) { return object.find(key) != nullptr; });
    std::ranges::move(principal.tenant->defaults(has_rules), std::back_inserter(defaults));
  }
  auto settings = TRY(checkpoint::inherit_from(principal.checkpoints, std::move(given.settings)));
  Spec spec = TRY(complete_spec(std::move(defaults), std::move(settings), given.secret_values));
  if (!disks.empty() && (!spec.workspace.mounts.empty() || !spec.from.empty()))
    return invalid("disks", "these exclude mounts and from");
  spec.sent_disks = std::move(disks);
  if (principal.tenant != nullptr) spec.tenant = principal.tenant->name;
  return spec;
}

// What a command in a kept sandbox may set for itself. Call it after reading any other fields.
Result<> read_exec_settings(JsonObject& object, ExecRequest& exec) {
  exec.timeout = read_duration(object, "timeout");
  if (exec.timeout == Duration(0)) object.refuse("timeout", "it cannot be 0");
  const auto assignments = read_settings(object, {"env", "workdir", "user"});
  TRY(object.finish());
  Spec spec = TRY(make_own_spec(assignments));
  exec.env = std::move(spec.env);
  exec.workdir = spec.workdir;
  exec.user = spec.user;
  exec.keep_children = true;
  return {};
}

}  // namespace

Result<Spec> parse_sandbox_request(std::string_view body, const Principal& principal) {
  return read_body(body, [&](JsonObject& object) { return read_spec(object, principal); });
}

Result<RunRequest> parse_run_request(std::string_view body, const Principal& principal) {
  return read_body(body, [&](JsonObject& object) -> Result<RunRequest> {
    object.require({"command"});
    CommandRequest command = read_command(object);
    Spec spec = TRY(read_spec(object, principal));
    return RunRequest{std::move(spec), std::move(command)};
  });
}

Result<BuildRequest> parse_build_request(std::string_view body, const Principal& principal) {
  return read_body(body, [&](JsonObject& object) -> Result<BuildRequest> {
    object.require({"name", "dockerfile"});
    BuildRequest request{read_part<api::Build>(object), principal.defaults};
    if (const auto named = check_name(request.name); !named) object.refuse("name", named.error().message);
    if (request.dockerfile.size() > MiB) object.refuse("dockerfile", "it is over 1 MiB");
    const auto add = std::back_inserter(request.settings);
    if (principal.tenant != nullptr)
      std::ranges::move(principal.tenant->defaults(object.find("allow_hosts") != nullptr ||
                                                   object.find("allow_urls") != nullptr),
                        add);
    std::ranges::move(
        read_settings(object, [](const Setting& one) { return one.in_build == InBuild::anywhere; }), add);
    TRY(object.finish());
    request.spec = TRY(complete_spec(request.settings, {}, {}));
    if (principal.tenant != nullptr) request.spec.tenant = principal.tenant->name;
    return request;
  });
}

Result<CommandRequest> parse_exec_request(std::string_view body) {
  return read_body(body, [](JsonObject& object) -> Result<CommandRequest> {
    const auto asked = read_part<api::Detach>(object);
    CommandRequest request = read_command(object, asked.detach);
    request.exec.awaits_reader = asked.await_reader;
    if (request.exec.awaits_reader && !request.exec.detached)
      object.refuse("await_reader", "this needs detach");
    if (request.exec.argv.empty()) object.refuse("command", "expected an array of at least one string");
    TRY(read_exec_settings(object, request.exec));
    return request;
  });
}

Result<CommandRequest> parse_last_request(std::string_view body) {
  return read_body(body, [](JsonObject& object) -> Result<CommandRequest> {
    object.require({"command"});
    CommandRequest request = read_command(object);
    TRY(object.finish());
    return request;
  });
}

Result<CommandRequest> parse_code_request(std::string_view body) {
  return read_body(body, [](JsonObject& object) -> Result<CommandRequest> {
    constexpr std::size_t max_variables_size = 64 * KiB;
    object.require({"code"});
    const auto cell = read_part<api::Cell>(object);
    CommandRequest request{.exec = {.argv = {"python3"}, .input = true},
                           .input = cell.code,
                           .stream = cell.stream,
                           .max_buffer = 16 * MiB};
    if (cell.code.size() > api::max_code_size)
      return invalid("code", "it is over " + format_size(api::max_code_size));
    request.exec.context = cell.context;
    if (const auto named = check_name(request.exec.context); !named)
      object.refuse("context", named.error().message);
    read_max_buffer(object, request);
    TRY(read_exec_settings(object, request.exec));
    if (agent::encode(request.exec.env).size() > max_variables_size)
      return invalid("env", "a cell's variables are over 64 KiB");
    return request;
  });
}

Result<PolicyChange> parse_update_request(std::string_view body) {
  return read_body(body, [](JsonObject& object) -> Result<PolicyChange> {
    const bool has_timeout = object.find("timeout") != nullptr;
    const auto assignments = read_settings(object, {"timeout", "allow_hosts", "allow_urls", "deny_hosts"});
    Values secrets;
    if (object.find("secret_values") != nullptr) take_field(object, "secret_values", secrets);
    TRY(object.finish());
    if (assignments.empty() && secrets.empty())
      return fail("give a timeout, hosts to allow or deny, or a secret's value");
    const Spec spec = TRY(apply_assignments(assignments));
    return PolicyChange{has_timeout ? std::optional(spec.limits.timeout) : std::nullopt,
                        {spec.egress.allow_hosts, spec.egress.allow_urls, spec.egress.deny_hosts, secrets}};
  });
}

Result<checkpoint::SaveRequest> parse_save_request(std::string_view body, checkpoint::Kind kind,
                                                   Duration default_ttl) {
  return read_body(body, [&](JsonObject& object) -> Result<checkpoint::SaveRequest> {
    const auto asked = read_part<api::Save>(object);
    checkpoint::SaveRequest request{.kind = kind,
                                    .ttl = asked.ttl && asked.ttl->text == "longest"
                                               ? Duration::max()
                                               : read_duration(object, "ttl").value_or(default_ttl),
                                    .allows_plain_secrets = asked.allow_plain_secrets};
    if (request.ttl == Duration(0)) object.refuse("ttl", "it cannot be 0");
    if (const auto name = kind == checkpoint::Kind::checkpoint ? read_part<api::CheckpointName>(object).name
                                                               : std::nullopt) {
      if (const auto named = check_name(*name); !named) object.refuse("name", named.error().message);
      if (name->size() == 16 && from_hex(*name)) object.refuse("name", "it could be an id");
      request.name = *name;
    }
    TRY(object.finish());
    return request;
  });
}

Result<ForkRequest> parse_fork_request(std::string_view body, const Tenant* tenant) {
  return read_body(body, [&](JsonObject& object) -> Result<ForkRequest> {
    const auto asked = read_part<api::Fork>(object);
    ForkRequest request{asked.count.value, asked.allow_plain_secrets};
    request.given = TRY(read_changes(object, tenant));
    // A value that is malformed is refused before the parent is saved.
    TRY(apply_assignments(request.policy_of_copy(request.count).settings));
    return request;
  });
}

GivenPolicy ForkRequest::policy_of_copy(std::size_t number) const {
  GivenPolicy own = given;
  for (Assignment& one : own.settings) {
    if (count > 1 && one.setting == &setting_for("name") && !one.value.empty())
      one.value += fmt::format("-{}", number);
  }
  return own;
}

Result<GivenPolicy> parse_resume_request(std::string_view body, const Tenant* tenant) {
  return read_body(body, [&](JsonObject& object) { return read_changes(object, tenant); });
}

Result<Spec> make_copy_spec(std::vector<Assignment> defaults, const checkpoint::Record& record,
                            const checkpoint::Keys& keys, const GivenPolicy& given) {
  Values secrets = given.secret_values;
  secrets.insert(keys.secrets.begin(), keys.secrets.end());
  auto settings = TRY(blame("", checkpoint::inherit(record, given.settings, keys)));
  Spec spec = TRY(blame("", complete_spec(std::move(defaults), std::move(settings), secrets, true)));
  spec.egress.proxy_state.authority = keys.authority;
  spec.tenant = record.tenant;
  return spec;
}

Result<PortSpec> parse_port_request(std::string_view body) {
  const auto asked = TRY(read_whole<api::Publish>(body, {"guest_port"}));
  return api::blame_by_name(
      "address",
      PortSpec::parse(fmt::format("{}:{}:{}", asked.address, asked.host_port.value, asked.guest_port.value)));
}

Result<agent::FileRequest> parse_fs_request(agent::FileAction action, std::string_view body) {
  agent::FileRequest request{.action = action};
  if (action == agent::FileAction::move) {
    const auto asked = TRY(read_whole<api::MovePath>(body));
    std::tie(request.path, request.target, request.user) = std::tie(asked.path, asked.target, asked.user);
  } else if (action == agent::FileAction::remove) {
    const auto asked = TRY(read_whole<api::RemovePath>(body));
    std::tie(request.path, request.recursive) = std::tie(asked.path, asked.recursive);
  } else {
    const auto asked = TRY(read_whole<api::MakeFolder>(body));
    std::tie(request.path, request.user) = std::tie(asked.path, asked.user);
  }
  TRY(check_guest_path("path", request.path));
  if (action == agent::FileAction::move) TRY(check_guest_path("target", request.target));
  return request;
}

Result<std::vector<std::string>> parse_chunks_request(std::string_view body) {
  return read_body(body, [](JsonObject& object) -> Result<std::vector<std::string>> {
    auto hashes = read_part<api::Chunks>(object).pieces;
    check_chunks(object, hashes);
    TRY(object.finish());
    return hashes;
  });
}

Result<RefreshRequest> parse_refresh_request(std::string_view body) {
  return RefreshRequest{.resets_git = TRY(read_whole<api::Refresh>(body)).reset_git};
}

Result<SyncBody> parse_sync_request(std::string_view body) {
  const auto asked = TRY(read_whole<api::Sync>(body));
  const auto decode = [](const char* field,
                         std::vector<std::string> lists) -> Result<std::vector<std::string>> {
    for (std::string& list : lists) {
      auto bytes = from_base64(list);
      if (!bytes) return invalid(field, "a string is not base64");
      list = std::move(*bytes);
    }
    return lists;
  };
  SyncBody request{
      {.settled = asked.settled.value, .includes_read_only = asked.read_only, .names_only = asked.names_only},
      asked.stop,
      asked.merge.value_or(false)};
  if (request.merges && request.stops_tasks) return invalid("merge", "it does not go with `stop`");
  request.streams.known = TRY(decode("known", asked.known));
  request.streams.left_out = TRY(decode("left_out", asked.left_out));
  return request;
}

Result<int> parse_signal_request(std::string_view body) {
  return static_cast<int>(TRY(read_whole<api::Signal>(body)).signal.value);
}

Result<agent::WindowSize> parse_resize_request(std::string_view body) {
  return read_whole<api::Window>(body).map(size_of);
}

}  // namespace mayfly::pool

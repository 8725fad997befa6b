#include "pool/requests.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "base/base64.h"
#include "base/text.h"
#include "pool/refusal.h"
#include "sandbox/policy.h"

namespace mayfly::pool {
namespace {

constexpr std::uint64_t largest_buffer = 64 * MiB;

using Values = std::map<std::string, std::string>;

Failure invalid(std::string_view field, std::string_view reason) {
  return refuse(ErrorKind::invalid, field, reason);
}

template <typename T>
std::optional<T> read_amount(JsonObject& object, const std::string& key,
                             Result<T> (*parse)(std::string_view)) {
  const Json* field = object.find(key);
  if (field == nullptr) return std::nullopt;
  const auto amount = parse(field->is_number() ? dump_json(*field) : object.text(key).value_or(""));
  if (amount) return *amount;
  object.refuse(key, amount.error().message);
  return std::nullopt;
}

bool decode_strings(Json& value) {
  if (value.is_structured()) return std::all_of(value.begin(), value.end(), decode_strings);
  if (!value.is_string()) return true;
  auto bytes = from_base64(value.get_ref<const std::string&>());
  if (bytes) value = std::move(*bytes);
  return bytes.has_value();
}

// JSON holds only Unicode. So that arguments and paths can be any bytes, all strings may come encoded.
Result<Json> parse_body(std::string_view body) {
  Json value = TRY(parse_json(trim(body).empty() ? "{}" : body));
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
  return blame("", read(object));
}

Result<agent::WindowSize> read_window(JsonObject& object) {
  agent::WindowSize window;
  window.rows = static_cast<std::uint16_t>(object.integer("rows", 1, UINT16_MAX).value_or(window.rows));
  window.columns =
      static_cast<std::uint16_t>(object.integer("columns", 1, UINT16_MAX).value_or(window.columns));
  TRY(object.finish());
  return window;
}

std::optional<std::string> read_input(JsonObject& object) {
  const Json* text = object.find("stdin");
  if (text != nullptr && !text->is_string()) object.refuse("stdin", "expected a string");
  const auto encoded = object.text("stdin_base64");
  if (!encoded)
    return text != nullptr && text->is_string() ? std::optional(text->get<std::string>()) : std::nullopt;
  if (text != nullptr) object.refuse("stdin_base64", "this and stdin exclude each other");
  auto bytes = from_base64(*encoded);
  if (!bytes) object.refuse("stdin_base64", "this is not base64");
  return bytes;
}

CommandRequest read_command(JsonObject& object) {
  CommandRequest request{.exec = {.argv = object.texts("command")}, .input = read_input(object)};
  request.stream = object.boolean("stream").value_or(false);
  const bool stays_open = object.boolean("stdin_open").value_or(false);
  if (stays_open && (request.input || !request.stream))
    object.refuse("stdin_open", "this needs stream, and excludes stdin");
  request.exec.input = stays_open || request.input;
  request.max_buffer = read_size(object, "max_buffer").value_or(request.max_buffer);
  if (request.max_buffer > largest_buffer)
    object.refuse("max_buffer",
                  fmt::format("the most is {}; stream more than that", format_size(largest_buffer)));
  if (const Json* terminal = object.find("terminal")) {
    JsonObject size(*terminal);
    const auto window = read_window(size);
    if (!window) object.refuse("terminal", window.error().message);
    request.exec.terminal = window.value_or(agent::WindowSize{});
  }
  std::size_t size = 0;
  for (const auto& word : request.exec.argv) size += word.size() + sizeof size;
  if (size > agent::max_request_size)
    object.refuse("command", "it is over " + format_size(agent::max_request_size));
  return request;
}

Values read_secret_values(JsonObject& object) {
  Values values;
  const Json* field = object.find("secret_values");
  if (field == nullptr) return values;
  JsonObject secrets(*field);
  for (auto entry = field->begin(); field->is_object() && entry != field->end(); ++entry)
    values[entry.key()] = secrets.text(entry.key()).value_or("");
  if (const auto read = secrets.status(); !read) object.refuse("secret_values", read.error().message);
  return values;
}

Result<> fill_secrets(Spec& spec, const Values& values) {
  Values unused = values;
  const auto take = [&](const std::string& name) -> Result<std::string> {
    const auto found = values.find(name);
    if (found == values.end() || found->second.empty())
      return invalid("secret_values", fmt::format("the secret {} has no value", name));
    unused.erase(name);
    return found->second;
  };
  for (SecretSpec& secret : spec.egress.secrets) secret.value = TRY(take(secret.name));
  for (std::string& entry : spec.plain_secrets) entry += "=" + TRY(take(entry));
  if (unused.empty()) return {};
  return invalid("secret_values", unused.begin()->first + " is in neither secrets nor secrets_plain");
}

Result<Spec> make_own_spec(const std::vector<Assignment>& assignments) {
  Spec spec = TRY(apply_assignments(assignments));
  TRY(blame_by_name("", check_consistent(spec)));
  for (const auto& entry : spec.env) {
    if (entry.find('=') == std::string::npos)
      return invalid("env", entry + " needs a value, since the pool gives out none of its own variables");
  }
  return spec;
}

// Call it after reading any other fields.
Result<Spec> read_spec(JsonObject& object, std::vector<Assignment> assignments) {
  std::ranges::move(read_policy(object, ""), std::back_inserter(assignments));
  const Values secrets = read_secret_values(object);
  TRY(object.finish());
  Spec spec = TRY(make_own_spec(assignments));
  TRY(fill_secrets(spec, secrets));
  TRY(blame_by_name("", validate(spec.egress)));
  return spec;
}

std::optional<std::string> decode_component(std::string_view text) {
  std::string bytes;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '\0') return std::nullopt;
    if (text[at] != '%') {
      bytes += text[at] == '+' ? ' ' : text[at];
      continue;
    }
    const auto byte = from_hex(to_lower(text.substr(at + 1, 2)));
    if (!byte || byte->size() != 1 || (*byte)[0] == '\0') return std::nullopt;
    bytes += *byte;
    at += 2;
  }
  return bytes;
}

Result<Values> parse_query(std::string_view query, const std::vector<std::string>& known) {
  Values values;
  for (const auto pair : split(query, '&')) {
    if (pair.empty()) continue;
    const std::string name = variable_name(pair);
    if (std::ranges::count(known, name) == 0)
      return with_field(fail(ErrorKind::invalid, "unknown parameter '{}'; the nearest known one is '{}'",
                             name, nearest(name, known)),
                        name);
    const auto value = decode_component(pair.substr(std::min(name.size() + 1, pair.size())));
    if (!value) return invalid(name, "a percent sign must start two hex digits, other than 00");
    if (!values.emplace(name, *value).second) return invalid(name, "it is given twice");
  }
  return values;
}

}  // namespace

std::optional<std::uint64_t> read_size(JsonObject& object, const std::string& key) {
  return read_amount(object, key, parse_size);
}

std::optional<Duration> read_duration(JsonObject& object, const std::string& key) {
  return read_amount(object, key, parse_duration);
}

Result<Spec> parse_sandbox_request(std::string_view body, std::vector<Assignment> defaults) {
  return read_body(body, [&](JsonObject& object) { return read_spec(object, std::move(defaults)); });
}

Result<RunRequest> parse_run_request(std::string_view body, std::vector<Assignment> defaults) {
  return read_body(body, [&](JsonObject& object) -> Result<RunRequest> {
    object.require({"command"});
    CommandRequest command = read_command(object);
    Spec spec = TRY(read_spec(object, std::move(defaults)));
    return RunRequest{std::move(spec), std::move(command)};
  });
}

Result<CommandRequest> parse_exec_request(std::string_view body) {
  return read_body(body, [](JsonObject& object) -> Result<CommandRequest> {
    CommandRequest request = read_command(object);
    if (request.exec.argv.empty()) object.refuse("command", "expected an array of at least one string");
    request.exec.timeout = read_duration(object, "timeout");
    if (request.exec.timeout == Duration(0)) object.refuse("timeout", "it cannot be 0");
    const auto assignments = read_settings(object, {"env", "workdir"});
    TRY(object.finish());
    Spec spec = TRY(make_own_spec(assignments));
    request.exec.env = std::move(spec.env);
    request.exec.workdir = spec.workdir;
    request.exec.keep_children = true;
    return request;
  });
}

Result<int> parse_signal_request(std::string_view body) {
  return read_body(body, [](JsonObject& object) -> Result<int> {
    const auto number = object.integer("signal", 1, 64).value_or(SIGTERM);
    TRY(object.finish());
    return static_cast<int>(number);
  });
}

Result<agent::WindowSize> parse_resize_request(std::string_view body) { return read_body(body, read_window); }

Result<FileRequest> parse_file_query(std::string_view query) {
  Values values = TRY(parse_query(query, {"path", "mode"}));
  FileRequest file{.path = values["path"]};
  if (file.path.empty() || file.path.size() >= PATH_MAX) return invalid("path", "expected 1 to 4095 bytes");
  if (const auto mode = values.find("mode"); mode != values.end()) {
    const char* end = mode->second.data() + mode->second.size();
    const auto read = std::from_chars(mode->second.data(), end, file.mode, 8);
    if (read.ec != std::errc() || read.ptr != end || file.mode > 0777)
      return invalid("mode", "expected octal digits, up to 777");
  }
  return file;
}

Result<bool> parse_switch_query(std::string_view query, const std::string& name) {
  Values values = TRY(parse_query(query, {name}));
  if (values.empty() || values[name] == "false") return false;
  if (values[name] == "true") return true;
  return invalid(name, "expected true or false");
}

}  // namespace mayfly::pool

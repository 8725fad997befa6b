#include "cli/mcp/tools.h"

#include <array>
#include <nlohmann/json.hpp>

#include "base/base64.h"
#include "base/text.h"
#include "cli/log_reader.h"

namespace mayfly::cli {
namespace {

// Kept small, because what a tool returns takes up a model's context.
constexpr std::uint64_t max_output = 64 * KiB;
constexpr std::uint64_t max_file = MiB;

constexpr std::string_view catalogue = R"json([
{"name": "run_command",
 "description": "Run a shell command in the sandbox, a Linux microVM. Files and background processes stay between calls; the working folder and variables do not. Each of stdout and stderr is cut at 64 KiB.",
 "inputSchema": {"type": "object", "additionalProperties": false, "required": ["command"], "properties": {
   "command": {"type": "string", "description": "Passed to /bin/sh -c"},
   "stdin": {"type": "string"},
   "workdir": {"type": "string", "description": "An absolute path"},
   "timeout": {"type": "number", "description": "Seconds; it cannot outlast the sandbox"}}},
 "outputSchema": {"type": "object", "required": ["exit_code", "reason", "stdout", "stderr"], "properties": {
   "exit_code": {"type": "integer"}, "reason": {"type": "string"},
   "stdout": {"type": "string"}, "stderr": {"type": "string"},
   "stdout_truncated": {"type": "boolean"}, "stderr_truncated": {"type": "boolean"}}}},
{"name": "read_file",
 "description": "Read a file of up to 1 MiB from the sandbox. PNG and JPEG files come back as images, and other binary files in base64.",
 "annotations": {"readOnlyHint": true},
 "inputSchema": {"type": "object", "additionalProperties": false, "required": ["path"], "properties": {
   "path": {"type": "string", "description": "Absolute, or relative to the sandbox's working folder"}}}},
{"name": "write_file",
 "description": "Create or replace a file in the sandbox, with any folders that it needs.",
 "annotations": {"idempotentHint": true},
 "inputSchema": {"type": "object", "additionalProperties": false, "required": ["path", "content"], "properties": {
   "path": {"type": "string", "description": "Absolute, or relative to the sandbox's working folder"},
   "content": {"type": "string"},
   "base64": {"type": "boolean", "description": "Whether content is base64, for a binary file"}}}},
{"name": "reset_sandbox",
 "description": "Destroy the sandbox; the next call gets a fresh one. Changes to writable mounts are handed back first, and all else is lost.",
 "inputSchema": {"type": "object", "additionalProperties": false, "properties": {}}}
])json";

struct ToolCall {
  // Call it once the arguments are read, so that a bad call starts nothing.
  Result<std::string> sandbox() {
    TRY(arguments.finish());
    return bench.sandbox(notes, limit);
  }

  void say(const std::string& text) { result["content"].push_back({{"type", "text"}, {"text", text}}); }

  Workbench& bench;
  JsonObject arguments;
  const WaitLimit& limit;
  Json result{{"content", Json::array()}, {"isError", false}};
  Words notes;
};

// Unlike JsonObject::text(), this lets NULs through.
std::optional<std::string> read_bytes(JsonObject& arguments, const std::string& key) {
  const Json* value = arguments.find(key);
  if (value != nullptr && value->is_string()) return value->get<std::string>();
  return arguments.text(key);
}

Result<> run_command(ToolCall& call) {
  call.arguments.require({"command"});
  Json body{{"command", {"/bin/sh", "-c", call.arguments.text("command").value_or("")}},
            {"max_buffer", max_output}};
  if (const auto input = read_bytes(call.arguments, "stdin")) body["stdin"] = *input;
  if (const auto workdir = call.arguments.text("workdir")) body["workdir"] = *workdir;
  if (const auto seconds = call.arguments.number("timeout"))
    body["timeout"] = fmt::format("{:.3f}s", *seconds);
  const std::string target = sandbox_target(TRY(call.sandbox()), "/exec");
  Json answer = TRY(call.bench.pool().call("POST", target, dump_json(body), call.limit));
  std::ranges::move(notes_in(answer), std::back_inserter(call.notes));
  if (const auto error = error_in(answer)) return Failure(*error);

  std::string text = "exit code " + field_text(answer, "exit_code");
  for (const std::string stream : {"stdout", "stderr"}) {
    const std::string output = field_text(answer, stream.c_str());
    const std::string cut =
        answer[stream + "_truncated"] == true ? " (cut at " + format_size(max_output) + ")" : "";
    if (!output.empty()) text += fmt::format("\n{}{}:\n{}", stream, cut, output);
  }
  call.say(text);
  for (const char* key : {"exit_code", "reason", "stdout", "stderr", "stdout_truncated", "stderr_truncated"})
    call.result["structuredContent"][key] = answer[key];
  call.result["isError"] = answer["exit_code"] != 0;
  return {};
}

Json describe_binary(const std::string& bytes) {
  for (const auto& [magic, type] : {std::pair("\x89PNG\r\n", "image/png"), {"\xff\xd8\xff", "image/jpeg"}}) {
    if (bytes.starts_with(magic)) return {{"type", "image"}, {"mimeType", type}, {"data", to_base64(bytes)}};
  }
  return {{"type", "resource"},
          {"resource",
           {{"uri", "mayfly:file"}, {"mimeType", "application/octet-stream"}, {"blob", to_base64(bytes)}}}};
}

Result<> read_file(ToolCall& call) {
  call.arguments.require({"path"});
  const std::string path = call.arguments.text("path").value_or("");
  std::string bytes;
  const auto keep = [&](std::string_view more) -> Result<> {
    if (bytes.append(more).size() <= max_file) return {};
    return with_hint(fail("{} is over {}", path, format_size(max_file)),
                     "read a part of it with run_command");
  };
  const std::string target = file_target(TRY(call.sandbox()), path);
  TRY(TRY(call.bench.pool().open("GET", target)).receive(keep, call.limit));
  if (is_utf8(bytes) && bytes.find('\0') == std::string::npos) {
    call.say(bytes);
  } else {
    call.result["content"].push_back(describe_binary(bytes));
  }
  return {};
}

Result<> write_file(ToolCall& call) {
  call.arguments.require({"path", "content"});
  const std::string path = call.arguments.text("path").value_or("");
  auto bytes = read_bytes(call.arguments, "content");
  if (call.arguments.boolean("base64").value_or(false) && bytes) bytes = from_base64(*bytes);
  if (!bytes) call.arguments.refuse("content", "this is not base64");
  const std::string target = file_target(TRY(call.sandbox()), path);
  // Not to be cancelled, which would leave half a file.
  TRY(call.bench.pool().call("PUT", target, *bytes));
  call.say(fmt::format("wrote {} bytes to {}", bytes->size(), path));
  return {};
}

Result<> reset_sandbox(ToolCall& call) {
  TRY(call.arguments.finish());
  if (!call.bench.close(call.notes)) return fail("the sandbox is gone, but not all of its changes came back");
  call.say("the sandbox is gone; the next call gets a fresh one");
  return {};
}

using Tool = Result<> (*)(ToolCall&);

Tool find_tool(std::string_view wanted) {
  constexpr std::array<std::pair<std::string_view, Tool>, 4> tools{{{"run_command", run_command},
                                                                    {"read_file", read_file},
                                                                    {"write_file", write_file},
                                                                    {"reset_sandbox", reset_sandbox}}};
  for (const auto& [name, tool] : tools) {
    if (name == wanted) return tool;
  }
  return nullptr;
}

}  // namespace

std::string describe_policy(const Spec& spec) {
  std::vector<std::string> hosts = spec.egress.allow_hosts;
  hosts.insert(hosts.end(), spec.egress.allow_urls.begin(), spec.egress.allow_urls.end());
  std::string text = fmt::format(
      "These tools work in one Linux microVM of the image '{}'. It lives for at most {}, and is then "
      "replaced. {}",
      spec.image, format_duration(spec.limits.timeout),
      hosts.empty() ? "It has no network." : fmt::format("It can reach only {}.", join(hosts, ", ")));
  for (const MountSpec& mount : spec.workspace.mounts)
    text += fmt::format(" {} is a {} mount.", mount.guest, mount.writable ? "writable" : "read-only");
  for (const SecretSpec& secret : spec.egress.secrets)
    text += fmt::format(" ${} holds a placeholder that works as the secret at {}.", secret.name,
                        join(secret.hosts, ", "));
  return text + " Only the user can change any of this.";
}

Json list_tools() { return *parse_json(catalogue); }

bool is_tool(const std::string& name) { return find_tool(name) != nullptr; }

Json call_tool(Workbench& bench, const std::string& name, const Json& arguments, const WaitLimit& limit) {
  ToolCall call{bench, JsonObject(arguments), limit};
  if (const auto done = find_tool(name)(call); !done) {
    call.say(done.error().message + (done.error().hint.empty() ? "" : "\n" + done.error().hint));
    call.result["isError"] = true;
  }
  for (const auto& note : call.notes) call.say("mayfly: " + note);
  return std::move(call.result);
}

}  // namespace mayfly::cli

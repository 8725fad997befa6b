#include "cli/mcp/tools.h"

#include <array>
#include <nlohmann/json.hpp>

#include "lib/base/text.h"

namespace mayfly::cli {
namespace {

// The tools as an agent is told of them.
constexpr std::string_view catalogue = R"json([
{"name": "run_command",
 "description": "Run a shell command in the sandbox, a Linux microVM, and wait for it. Files and background processes stay between calls; the working folder and variables do not. Of a stream over 64 KiB you get the start and the end.",
 "inputSchema": {"type": "object", "additionalProperties": false, "required": ["command"], "properties": {
   "command": {"type": "string", "description": "Passed to bash -c, or to sh -c if the image has no bash"},
   "stdin": {"type": "string"},
   "workdir": {"type": "string", "description": "An absolute path"},
   "timeout": {"type": "number", "description": "Seconds; it cannot outlast the sandbox"}}},
 "outputSchema": {"type": "object", "required": ["exit_code", "reason", "stdout", "stderr"], "properties": {
   "exit_code": {"type": "integer"}, "reason": {"type": "string"},
   "stdout": {"type": "string"}, "stderr": {"type": "string"},
   "stdout_truncated": {"type": "boolean"}, "stderr_truncated": {"type": "boolean"},
   "notes": {"type": "array", "items": {"type": "string"}, "description": "From the sandbox itself, such as a host that it denied"}}}},
{"name": "run_python",
 "description": "Run Python as in a notebook. Variables stay between calls, also after an error or a time-out. You get what it printed, its last expression, any traceback, and matplotlib's figures as images.",
 "inputSchema": {"type": "object", "additionalProperties": false, "required": ["code"], "properties": {
   "code": {"type": "string"},
   "context": {"type": "string", "description": "Names another interpreter, with variables of its own"},
   "timeout": {"type": "number", "description": "Seconds, after which the code is interrupted"}}}},
{"name": "start_command",
 "description": "Start a shell command in the background, such as a dev server, and get its id. read_output gives what it writes.",
 "inputSchema": {"type": "object", "additionalProperties": false, "required": ["command"], "properties": {
   "command": {"type": "string"},
   "workdir": {"type": "string", "description": "An absolute path"}}}},
{"name": "read_output",
 "description": "Read what a background command has written since you last asked, and whether it still runs.",
 "annotations": {"readOnlyHint": true},
 "inputSchema": {"type": "object", "additionalProperties": false, "required": ["command_id"], "properties": {
   "command_id": {"type": "string"},
   "wait": {"type": "number", "description": "Seconds to go on reading, unless it ends sooner"},
   "from_start": {"type": "boolean", "description": "Read again all that is kept, which is the last 1 MiB"}}}},
{"name": "stop_command",
 "description": "End a background command with SIGTERM, and two seconds later with SIGKILL. You get the rest of its output.",
 "inputSchema": {"type": "object", "additionalProperties": false, "required": ["command_id"], "properties": {
   "command_id": {"type": "string"}}}},
{"name": "read_file",
 "description": "Read up to 1 MiB of a file in the sandbox: all of it, or a range of lines. PNG and JPEG files come back as images, and other binary files in base64.",
 "annotations": {"readOnlyHint": true},
 "inputSchema": {"type": "object", "additionalProperties": false, "required": ["path"], "properties": {
   "path": {"type": "string", "description": "Absolute, or relative to the sandbox's working folder"},
   "first_line": {"type": "integer", "minimum": 1, "description": "The file's first is 1"},
   "line_count": {"type": "integer", "minimum": 1}}}},
{"name": "write_file",
 "description": "Create or replace a file in the sandbox, with any folders that it needs.",
 "annotations": {"idempotentHint": true},
 "inputSchema": {"type": "object", "additionalProperties": false, "required": ["path", "content"], "properties": {
   "path": {"type": "string", "description": "Absolute, or relative to the sandbox's working folder"},
   "content": {"type": "string"},
   "base64": {"type": "boolean", "description": "Whether content is base64, for a binary file"}}}},
{"name": "edit_file",
 "description": "Replace a piece of text in a file of up to 8 MiB. The piece must occur exactly once, unless replace_all is set. The file keeps its line endings.",
 "inputSchema": {"type": "object", "additionalProperties": false, "required": ["path", "old_text", "new_text"], "properties": {
   "path": {"type": "string", "description": "Absolute, or relative to the sandbox's working folder"},
   "old_text": {"type": "string"},
   "new_text": {"type": "string"},
   "replace_all": {"type": "boolean"}}}},
{"name": "list_folder",
 "description": "List a folder of the sandbox, with the size of each file.",
 "annotations": {"readOnlyHint": true},
 "inputSchema": {"type": "object", "additionalProperties": false, "properties": {
   "path": {"type": "string", "description": "The sandbox's working folder unless given"},
   "depth": {"type": "integer", "minimum": 1, "maximum": 128, "description": "How many levels; 1 unless given"}}}},
{"name": "show_diff",
 "description": "Show, as a patch, the changes to writable mounts that the user will get back. For live mounts: all that has changed since the sandbox started, whoever changed it.",
 "annotations": {"readOnlyHint": true},
 "inputSchema": {"type": "object", "additionalProperties": false, "properties": {
   "paths": {"type": "array", "items": {"type": "string"}, "description": "Only these files and folders: absolute, or as the patch names them"},
   "summary": {"type": "boolean", "description": "Only list the files that changed"}}}},
{"name": "refresh_mounts",
 "description": "Bring in the edits and commits that the user has made to the mounted folders since the sandbox started.",
 "inputSchema": {"type": "object", "additionalProperties": false, "properties": {}}},
{"name": "reset_sandbox",
 "description": "Destroy the sandbox; the next call gets a fresh one. Changes to writable mounts are handed back first, and all else is lost.",
 "inputSchema": {"type": "object", "additionalProperties": false, "properties": {}}}
])json";

Result<> reset_sandbox(ToolCall& call) {
  TRY(call.arguments.finish());
  if (!TRY(call.bench.close(call.notes)))
    return fail("the sandbox is gone, but not all of its changes came back");
  call.say("the sandbox is gone; the next call gets a fresh one");
  return {};
}

using Tool = Result<> (*)(ToolCall&);

Tool find_tool(std::string_view wanted) {
  constexpr auto tools = std::to_array<std::pair<std::string_view, Tool>>({{"run_command", run_shell},
                                                                           {"run_python", run_python},
                                                                           {"start_command", start_command},
                                                                           {"read_output", read_output},
                                                                           {"stop_command", stop_command},
                                                                           {"read_file", read_guest_file},
                                                                           {"write_file", write_guest_file},
                                                                           {"edit_file", edit_guest_file},
                                                                           {"list_folder", list_folder},
                                                                           {"show_diff", show_diff},
                                                                           {"refresh_mounts", refresh_mounts},
                                                                           {"reset_sandbox", reset_sandbox}});
  for (const auto& [name, tool] : tools) {
    if (name == wanted) return tool;
  }
  return nullptr;
}

}  // namespace

std::string SandboxTools::describe() const {
  const Spec& spec = bench_.spec();
  std::vector<std::string> hosts = spec.egress.allow_hosts;
  hosts.insert(hosts.end(), spec.egress.allow_urls.begin(), spec.egress.allow_urls.end());
  std::string text = fmt::format(
      "These tools work in one Linux microVM of the image '{}'. It lives for at most {}{}, and is then "
      "replaced. {}",
      spec.image, format_duration(bench_.lifetime()),
      bench_.idle_time()
          ? fmt::format(", or until it has not been used for {}", format_duration(*bench_.idle_time()))
          : "",
      hosts.empty() ? "It has no network." : fmt::format("It can reach only {}.", join(hosts, ", ")));
  text += bench_.describe_mounts();
  for (const PortSpec& port : spec.ports)
    text += fmt::format(" The user can reach its port {}.", port.guest_port);
  for (const SecretSpec& secret : spec.egress.secrets)
    text += fmt::format(" ${} holds a placeholder that works as the secret at {}.", secret.name,
                        join(secret.hosts, ", "));
  return text + " Only the user can change any of this.";
}

Json SandboxTools::list() const { return *parse_json(catalogue); }

Json SandboxTools::call(const std::string& name, const Json& arguments, const WaitLimit& limit) {
  ToolCall call{bench_, JsonObject(arguments), limit};
  if (const auto done = find_tool(name)(call); !done) {
    call.say(done.error().message + (done.error().hint.empty() ? "" : "\n" + done.error().hint));
    call.result["isError"] = true;
  }
  // If this fails, so does the next call, which says why.
  (void)bench_.catch_up(call.notes);
  bench_.warn_of_deadline(call.notes);
  for (const auto& note : call.notes) call.say("mayfly: " + note);
  // Some clients show a model only the structured content, where there is any.
  if (call.result.contains("structuredContent")) call.result["structuredContent"]["notes"] = call.notes;
  return std::move(call.result);
}

}  // namespace mayfly::cli

#include "cli/mcp/tools.h"

#include <array>
#include <nlohmann/json.hpp>

#include "cli/mcp/tool_call.h"
#include "lib/base/text.h"

namespace mayfly::cli {
namespace {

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

std::string describe_policy(const Workbench& bench) {
  const Spec& spec = bench.spec();
  std::vector<std::string> hosts = spec.egress.allow_hosts;
  hosts.insert(hosts.end(), spec.egress.allow_urls.begin(), spec.egress.allow_urls.end());
  std::string text = fmt::format(
      "These tools work in one Linux microVM of the image '{}'. It lives for at most {}{}, and is then "
      "replaced. {}",
      spec.image, format_duration(bench.lifetime()),
      bench.idle_time()
          ? fmt::format(", or until it has not been used for {}", format_duration(*bench.idle_time()))
          : "",
      hosts.empty() ? "It has no network." : fmt::format("It can reach only {}.", join(hosts, ", ")));
  text += bench.describe_mounts();
  for (const PortSpec& port : spec.ports)
    text += fmt::format(" The user can reach its port {}.", port.guest_port);
  for (const SecretSpec& secret : spec.egress.secrets)
    text += fmt::format(" ${} holds a placeholder that works as the secret at {}.", secret.name,
                        join(secret.hosts, ", "));
  return text + " Only the user can change any of this.";
}

bool is_tool(const std::string& name) { return find_tool(name) != nullptr; }

Json call_tool(Workbench& bench, const std::string& name, const Json& arguments, const WaitLimit& limit) {
  ToolCall call{bench, JsonObject(arguments), limit};
  if (const auto done = find_tool(name)(call); !done) {
    call.say(done.error().message + (done.error().hint.empty() ? "" : "\n" + done.error().hint));
    call.result["isError"] = true;
  }
  for (const auto& note : call.notes) call.say("mayfly: " + note);
  // Some clients show a model only the structured content, where there is any.
  if (call.result.contains("structuredContent")) call.result["structuredContent"]["notes"] = call.notes;
  return std::move(call.result);
}

}  // namespace mayfly::cli

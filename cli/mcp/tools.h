// The tools that an agent is offered. None takes a setting of the sandbox, so none can widen its policy.
#pragma once

#include <nlohmann/json.hpp>

#include "cli/mcp/server.h"
#include "cli/mcp/workbench.h"

namespace mayfly::cli {

class SandboxTools final : public McpTools {
 public:
  explicit SandboxTools(Workbench& bench) : bench_(bench) {}

  std::string describe() const override;
  Json list() const override;
  Json call(const std::string& name, const Json& arguments, const WaitLimit& limit) override;
  std::optional<Duration> idle_time() const override { return bench_.idle_time(); }
  void close_idle() override { bench_.close_idle(); }

 private:
  Workbench& bench_;
};

// One call of a tool: its arguments, and the result so far.
struct ToolCall {
  // Call it once the arguments are read, so that a bad call starts nothing.
  Result<std::string> sandbox() {
    TRY(arguments.finish());
    return bench.sandbox(notes, limit);
  }

  Result<std::unique_ptr<SandboxClient>> open_sandbox() {
    return SandboxClient::open(bench.pool(), TRY(sandbox()), limit);
  }

  // A whole request with the pool. The answer's notes are passed on.
  Result<Json> ask(const api::Target& target, std::string_view body = "") {
    auto answer = bench.pool().call(target, body, limit);
    if (answer) std::ranges::move(notes_in(*answer), std::back_inserter(notes));
    return answer;
  }

  // Unlike JsonObject::text(), this lets NULs through.
  std::optional<std::string> bytes(const std::string& key) {
    const Json* value = arguments.find(key);
    return value != nullptr && value->is_string() ? value->get<std::string>() : arguments.text(key);
  }

  void say(const std::string& text) { result["content"].push_back({{"type", "text"}, {"text", text}}); }

  void show_image(const std::string& type, const std::string& base64) {
    result["content"].push_back({{"type", "image"}, {"mimeType", type}, {"data", base64}});
  }

  Workbench& bench;
  JsonObject arguments;
  const WaitLimit& limit;
  Json result{{"content", Json::array()}, {"isError", false}};
  Words notes;
};

// In command_tools.cpp.
Result<> run_shell(ToolCall& call);
Result<> run_python(ToolCall& call);
Result<> start_command(ToolCall& call);
Result<> read_output(ToolCall& call);
Result<> stop_command(ToolCall& call);

// In file_tools.cpp.
Result<> read_guest_file(ToolCall& call);
Result<> write_guest_file(ToolCall& call);
Result<> edit_guest_file(ToolCall& call);
Result<> list_folder(ToolCall& call);
Result<> show_diff(ToolCall& call);
Result<> refresh_mounts(ToolCall& call);

}  // namespace mayfly::cli

// An MCP server with one tool, for an agent on the host whose own shell cannot be routed.
#include <poll.h>

#include "cli/commands/commands.h"
#include "cli/mcp/excerpt.h"
#include "cli/mcp/server.h"
#include "lib/base/process.h"
#include "lib/base/random.h"
#include "lib/base/text.h"
#include "lib/base/units.h"

namespace mayfly::cli {
namespace {

constexpr std::uint64_t default_seconds = 600;
constexpr std::uint64_t max_seconds = 3600;
constexpr Duration stop_timeout = std::chrono::minutes(1);

constexpr const char* catalogue = R"json([{
  "name": "shell",
  "description": "Run a bash command in the project's sandbox, and return its output and its status. This is your only shell. The project is at the same path there, and edits cross both ways at once, but for files that git ignores. A `cd` lasts until the next call, and so does a process that you start in the background with its output redirected.",
  "inputSchema": {
    "type": "object",
    "properties": {
      "command": {"type": "string"},
      "timeout": {"type": "integer", "minimum": 1, "maximum": 3600, "description": "In seconds; 600 unless given"}
    },
    "required": ["command"],
    "additionalProperties": false
  }
}])json";

class ShellTool final : public McpTools {
 public:
  explicit ShellTool(std::string shell) : shell_(std::move(shell)) {}

  std::string describe() const override { return "Run every shell command with this server's tool."; }
  Json list() const override { return *parse_json(catalogue); }

  Json call(const std::string& /*name*/, const Json& arguments, const WaitLimit& limit) override {
    const auto text = run(JsonObject(arguments), limit.cancel_event);
    const Json content{{"type", "text"}, {"text", text ? *text : text.error().message}};
    return {{"content", Json::array({content})}, {"isError", !text}};
  }

 private:
  Result<std::string> run(JsonObject arguments, int cancel_event) {
    arguments.require({"command"});
    const std::string command = arguments.text("command").value_or("");
    const auto seconds =
        std::chrono::seconds(arguments.integer("timeout", 1, max_seconds).value_or(default_seconds));
    TRY(arguments.finish());
    // The shell prints its last folder between two marks. A folder that has gone is no reason to stop.
    const std::string script =
        fmt::format(R"(cd -- "$1"; trap 'printf %s {0} "$PWD" {0}' EXIT; eval "set --; $2")", mark_);
    Pipe output = TRY(make_pipe());
    Process shell = TRY(Process::spawn({.argv = {shell_, "-c", script, "bash", folder_, command},
                                        .fds = {-1, output.write_end.get(), output.write_end.get()}}));
    output.write_end.reset();
    Excerpt excerpt;
    const bool has_ended = read_all(output.read_end, excerpt, {after(seconds), cancel_event});
    if (!has_ended) {
      shell.signal(SIGTERM);
      read_all(output.read_end, excerpt, {after(stop_timeout), -1});
    }
    return fmt::format("{}\n[{}status {}]", take_folder(excerpt.text()),
                       has_ended ? "" : "stopped at its timeout; ", TRY(shell.wait(after(stop_timeout))));
  }

  static bool read_all(const Fd& pipe, Excerpt& excerpt, const WaitLimit& limit) {
    for (std::string chunk(64 * KiB, '\0');
         Clock::now() < limit.deadline && wait_for(pipe.get(), POLLIN, limit);) {
      const std::size_t count = read_some(pipe.get(), chunk).value_or(0);
      if (count == 0) return true;
      excerpt.add({chunk.data(), count});
    }
    return false;
  }

  std::string take_folder(std::string text) {
    const std::size_t start = text.find(mark_), end = text.rfind(mark_);
    if (start == end) return text;
    folder_ = text.substr(start + mark_.size(), end - start - mark_.size());
    return text.erase(start, end + mark_.size() - start);
  }

  const std::string shell_;
  const std::string mark_ = random_hex(8);
  std::string folder_ = ".";
};

}  // namespace

Result<int> agent_tool_command(const Words& words) {
  if (words.size() != 1) return fail("this command is only for `mayfly agent --outside`");
  ShellTool tool(words[0]);
  TRY(serve_mcp(tool, TRY(Signals::hold({SIGINT, SIGTERM, SIGHUP}))));
  return 0;
}

}  // namespace mayfly::cli

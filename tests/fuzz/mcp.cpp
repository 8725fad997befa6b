// The MCP server. The first part of an input is what the client sends, and each later one is the body of an
// answer from a pool that this file plays.
#include <poll.h>
#include <sys/socket.h>

#include <nlohmann/json.hpp>
#include <thread>

#include "cli/mcp/tools.h"
#include "lib/base/text.h"
#include "lib/base/unix_socket.h"
#include "tests/fuzz/target.h"

namespace mayfly::fuzz {
namespace {

// A body that starts with '!' is a refusal.
void play_pool(int listener, int stop, Input answers) {
  while (wait_for(listener, POLLIN, {no_deadline, stop})) {
    const Fd client(::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC));
    std::string_view body = answers.part();
    const bool refuses = body.starts_with('!');
    body.remove_prefix(refuses ? 1 : 0);
    (void)send_all(client.get(), fmt::format("HTTP/1.1 {} X\r\nContent-Length: {}\r\n\r\n{}",
                                             refuses ? 400 : 200, body.size(), body));
  }
}

std::string tool_call(int id, std::string_view tool, std::string_view arguments) {
  return fmt::format(
      R"({{"jsonrpc":"2.0","id":{},"method":"tools/call","params":{{"name":"{}","arguments":{}}}}})"
      "\n",
      id, tool, arguments);
}

}  // namespace

void run(Input input) {
  static const std::string path = scratch() + "/pool";
  static const Fd listener = listen_unix(path).value();
  static const Signals signals = Signals::hold({SIGUSR2}).value();
  static const cli::RunOptions options;
  const cli::RunPlan plan{.options = options};
  const cli::PoolClient client(path);
  const std::string_view messages = input.part();

  const Fd stop = make_event().value();
  const std::jthread pool(play_pool, listener.get(), stop.get(), input);
  cli::Workbench bench(client, plan);
  cli::SandboxTools tools(bench);
  const std::string output = output_of([&] { EXPECT(cli::serve_mcp(tools, signals)); }, messages);
  signal_event(stop.get());

  for (const auto line : split_lines(output)) {
    // An id may be echoed from a message that was itself nested as deeply as parse_json() allows.
    const Json response = Json::parse(line, nullptr, false);
    EXPECT(response.is_object() && response.at("jsonrpc") == "2.0");
    EXPECT(response.contains("id") ? !response.at("id").is_null() : response.contains("error"));
    EXPECT(response.contains("result") != response.contains("error"));
  }
}

std::vector<std::string> seeds() {
  const std::string created = part(R"({"id":"0123456789ab","notes":["a note"]})") + part("{}") + part("{}");
  const std::string alive = part(R"({"state":"idle"})");
  return {
      R"({"jsonrpc":"2.0","id":"a","method":"initialize","params":{"protocolVersion":"2025-03-26"}})"
      "\r\n\n"
      R"({"jsonrpc":"2.0","id":1,"method":"tools/list"})"
      "\n"
      R"({"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":7}})"
      "\n"
      R"({"jsonrpc":"2.0","id":2,"result":{}})"
      "\n[]\n"
      R"({"jsonrpc":"2.0","id":3,"method":"ping"})",
      part(tool_call(1, "run_command", R"({"command":"ls","stdin":"\u0000","workdir":"/","timeout":1.5})")) +
          created + part("{}") +
          R"({"event":"stdout","text":"a"})"
          "\n"
          R"({"event":"exit","exit_code":1,"reason":"exit"})"
          "\n",
      part(tool_call(1, "run_python", R"({"code":"1"})") + tool_call(2, "list_folder", "{}")) + created +
          part(R"({"event":"result","data":{"image/png":"AA=="}})"
               "\n") +
          alive + R"({"entries":[{"path":"/a/b","type":"file"}]})",
      part(tool_call(1, "edit_file", R"({"path":"a","old_text":"a\n","new_text":"b"})")) + created + "a\r\n",
      part(tool_call(1, "write_file", R"({"path":"a b","content":"AAE=","base64":true})") +
           tool_call(2, "read_file", R"({"path":"a.png"})") + tool_call(3, "reset_sandbox", "{}")) +
          created + part("") + alive + part("\x89PNG\r\n") + R"({"writeback":"complete","notes":[]})",
      part(tool_call(1, "read_file", R"({"path":"gone"})")) + created +
          R"(!{"error":"path: no such file","code":"not_found","field":"path","hint":"look again"})",
  };
}

}  // namespace mayfly::fuzz

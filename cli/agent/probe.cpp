// An agent that ignores a route runs its commands on the host in silence, and a new version may. So each
// launch first shows that the route holds.
#include <poll.h>
#include <sys/socket.h>

#include "cli/agent/outside.h"
#include "lib/base/files.h"
#include "lib/base/process.h"
#include "lib/base/random.h"
#include "lib/base/text.h"
#include "lib/http/server_connection.h"
#include "sandbox/ports.h"

namespace mayfly::cli {
namespace {

using namespace std::chrono_literals;

constexpr Duration probe_timeout = 3min;
constexpr Duration request_timeout = 10s;
constexpr std::size_t max_request = 16 * MiB;
constexpr std::size_t max_last_words = 500;

std::string as_event_stream(const Json& events) {
  std::string stream;
  for (const Json& event : events) {
    if (const auto type = JsonObject(event).text("type")) stream += fmt::format("event: {}\n", *type);
    stream += fmt::format("data: {}\n\n", dump_json(event));
  }
  return stream;
}

// Answers every POST with the reply, until one has the mark. That one has the tool's result.
Result<> play_model(int listener, const std::string& reply, const std::string& mark, const Process& agent) {
  for (const Deadline deadline = after(probe_timeout);;) {
    const auto waited = wait_for(listener, POLLIN, {deadline, agent.exit_event()});
    if (!waited)
      return fail("it {} before it had run a command", Clock::now() < deadline ? "ended" : "ran out of time");
    Fd socket(::accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    ServerConnection client(std::make_unique<ByteStream>(std::move(socket)), request_timeout);
    if (client.read_head(request_timeout, request_timeout) != true) continue;
    if (client.read_body(max_request).value_or("").find(mark) != std::string::npos) return {};
    client.refuse_reuse();
    (void)client.answer(client.head().method == "POST" ? HttpResponse{200, reply, "text/event-stream"}
                                                       : HttpResponse{404, "{}"});
  }
}

Launch with_probe(const OutsideRoute& route) {
  Launch launch = route.launch;
  launch.arguments.insert(launch.arguments.end(), route.probe.arguments.begin(), route.probe.arguments.end());
  launch.env.update(route.probe.env);
  launch.files.update(route.probe.files);
  return launch;
}

Result<> probe(const OutsideRoute& route, const std::string& program, const LaunchFolder& folder) {
  PortSpec port;
  const Fd listener = TRY(listen_on_host(port));
  const std::string mark = "mayfly-probe-" + random_hex(8);
  const Substitutions values{{"url", "http://" + port.host_side()}, {"command", "touch " + mark}};
  const std::string home = folder.path() + "/home", work = home + "/work", routed = folder.path() + "/routed";
  TRY(make_directories(work));
  // Here `mayfly-sh` only notes what it is asked to run.
  Words argv = TRY(prepare_launch(folder, program, with_probe(route),
                                  fmt::format(R"(printf '%s\n' "$*" >>{})", shell_quote(routed)), values));
  argv.insert(argv.begin(), {"env", "--chdir", work});
  const Fd output = TRY(open_file(folder.path() + "/output", O_WRONLY | O_CREAT));
  const Process agent =
      TRY(Process::spawn({.argv = argv,
                          .fds = {-1, output.get(), output.get()},
                          .env = Words{"HOME=" + home, "PATH=" + environment_variable("PATH").value_or("")},
                          .new_session = true}));
  const auto played =
      play_model(listener.get(), as_event_stream(substitute_json(route.probe_reply, values)), mark, agent);
  ::kill(-agent.pid(), SIGKILL);
  if (exists(fmt::format("{}/{}", work, mark))) return fail("a test command ran on the host");
  if (!played) {
    const std::string said(trim(read_file(folder.path() + "/output").value_or("")));
    return fail("{}{}{}", played.error().message, said.empty() ? "" : ", and said: ",
                said.substr(said.size() - std::min(said.size(), max_last_words)));
  }
  if (read_file(routed).value_or("").find(mark) == std::string::npos)
    return fail("a test command did not reach the sandbox's shell");
  return {};
}

}  // namespace

Result<> probe_route(const Profile& profile, const std::string& program, const Home& home) {
  const auto shown = probe(*profile.outside, program, TRY(LaunchFolder::create(home, profile)));
  if (shown) return {};
  return with_hint(
      fail("cannot show that {} sends its commands to the sandbox: {}", program, shown.error().message),
      fmt::format("without --outside, `mayfly agent {}` runs all of it in a sandbox", profile.name));
}

}  // namespace mayfly::cli

// E2B's service process.Process. Each process is a detached command, and is known by its id in the guest.

#include <array>
#include <csignal>

#include "gateway/e2b/connect.h"
#include "lib/base/base64.h"

namespace mayfly::gateway::e2b {
namespace {

Json event_of(const char* kind, Json fields) { return {{"event", {{kind, std::move(fields)}}}}; }

Result<api::Window> read_window(const Json& terminal) {
  JsonObject pty(terminal, "pty");
  JsonObject size(part_of(pty, "size"), "pty.size");
  const api::Window window{{size.integer("rows").value_or(24)}, {size.integer("cols").value_or(80)}};
  TRY(finish(size).and_then([&] { return finish(pty); }));
  return window;
}

// Call it after reading any other fields. A number may have been used before, so the latest counts.
Result<api::CommandInfo> find_command(const Guest& guest, JsonObject& request, bool may_have_ended = false) {
  JsonObject selector(part_of(request, "process"), "process");
  const std::uint64_t pid = selector.integer("pid").value_or(0);
  TRY(finish(selector).and_then([&] { return finish(request); }));
  const auto all = TRY(guest.ask_for<api::CommandList>(api::list_commands(guest.id))).commands;
  const auto found = std::find_if(all.rbegin(), all.rend(), [&](const api::CommandInfo& command) {
    return command.pid && std::cmp_equal(*command.pid, pid) && (may_have_ended || command.state == "running");
  });
  if (found == all.rend()) return fail(ErrorKind::not_found, "there is no process with the id {}", pid);
  return *found;
}

Json describe_end(const api::Ending& ending) {
  const int status = ending.exit_code;
  const bool has_exited = ending.reason == "exit";
  const std::string text =
      has_exited ? fmt::format("exit status {}", status) : fmt::format("signal {}", status - 128);
  Json end{{"exitCode", has_exited ? status : -1}, {"exited", has_exited}, {"status", text}};
  if (status != 0) end["error"] = text;
  return end;
}

Result<Json> follow(Rpc& rpc, const api::CommandInfo& command) {
  api::Request events = TRY(rpc.guest.open(api::attach_command(rpc.guest.id, command.command_id)));
  TRY(rpc.send(event_of("start", {{"pid", command.pid.value_or(0)}})));
  const auto send_output = [&](const std::string& stream, const std::string& bytes) {
    return rpc.send(event_of("data", {{command.terminal ? "pty" : stream, to_base64(bytes)}}));
  };
  for (const auto& note : command.notes.value_or(api::Lines()))
    TRY(send_output("stderr", note_in(api::NoteEvent{.text = note})));
  for (;;) {
    const Json event = TRY(rpc.await_event(events, event_of("keepalive", Json::object())));
    if (event.is_null() || api::kind_of(event) == "exit") {
      TRY(rpc.send(event_of("end", describe_end(TRY(check_exit(event))))));
      return as_result({});
    }
    const std::string kind = api::kind_of(event);
    if (kind == "stdout" || kind == "stderr")
      TRY(send_output(kind, api::bytes_in(TRY(api::read<api::OutputEvent>(event)))));
    if (const std::string note = note_in(event); !note.empty()) TRY(send_output("stderr", note));
  }
}

Result<Json> start(Rpc& rpc, JsonObject& request) {
  const Guest& guest = rpc.guest;
  JsonObject process(part_of(request, "process"), "process");
  std::vector<std::string> argv = process.texts("args");
  argv.insert(argv.begin(), process.text("cmd").value_or(""));
  auto variables = read_strings(process, "envs");
  variables.insert({{"USER", guest.user}, {"LOGNAME", guest.user}});
  api::ExecSettings settings{.env = as_variables(variables),
                             .workdir = guest.resolve(process.text("cwd").value_or("")),
                             .user = guest.user};
  if (rpc.timeout) settings.timeout = api::amount_of(*rpc.timeout);
  api::Command asked{.command = argv, .stdin_open = request.boolean("stdin").value_or(true)};
  if (const Json* pty = request.find("pty")) {
    asked.terminal = TRY(read_window(*pty));
    asked.stdin_open = true;
  }
  TRY(finish(process).and_then([&] { return finish(request); }));
  const Json body = join_fields(asked, settings, api::Detach{.detach = true, .await_reader = true});
  const auto command = TRY(guest.ask_for<api::CommandInfo>(api::exec_command(guest.id), body));
  if (!command.pid)
    return fail(ErrorKind::invalid, "{}", command.error.value_or("the command did not start"));
  return follow(rpc, command);
}

Result<Json> attach(Rpc& rpc, JsonObject& request) {
  return follow(rpc, TRY(find_command(rpc.guest, request, true)));
}

Result<Json> list(Rpc& rpc, JsonObject& request) {
  TRY(finish(request));
  Json processes = Json::array();
  const auto all = TRY(rpc.guest.ask_for<api::CommandList>(api::list_commands(rpc.guest.id)));
  for (const auto& one : all.commands) {
    if (one.state != "running" || !one.detached || !one.pid || one.command.empty()) continue;
    const std::vector<std::string> arguments(one.command.begin() + 1, one.command.end());
    processes.push_back({{"pid", *one.pid},
                         {"config", {{"cmd", one.command[0]}, {"args", arguments}, {"cwd", one.workdir}}}});
  }
  return as_result({{"processes", processes}});
}

// In Connect a conflict would read as `already_exists`.
Result<Json> steer(const Guest& guest, const api::Target& target, std::string_view body = "") {
  auto steered = guest.pool.call(target, body);
  if (steered) return as_result(Json::object());
  if (steered.error().kind == ErrorKind::conflict) steered.error().kind = ErrorKind::invalid;
  return steered;
}

Result<Json> feed(const Guest& guest, const api::CommandInfo& command, const Json& input) {
  JsonObject fields(input, "input");
  const auto bytes = from_base64(fields.text("stdin").value_or(fields.text("pty").value_or("")));
  if (!bytes) fields.refuse("stdin", "this is not base64");
  TRY(finish(fields));
  return steer(guest, api::feed_command(command.command_id).with("keep_open", true), *bytes);
}

Result<Json> send_input(Rpc& rpc, JsonObject& request) {
  const Json& input = part_of(request, "input");
  return feed(rpc.guest, TRY(find_command(rpc.guest, request)), input);
}

Result<Json> stream_input(Rpc& rpc, JsonObject& request) {
  JsonObject first(part_of(request, "start"), "start");
  TRY(finish(request));
  const auto command = TRY(find_command(rpc.guest, first));
  for (Json message; !(message = TRY(rpc.next_message())).is_null();) {
    if (message.contains("keepalive")) continue;
    JsonObject event(message);
    JsonObject data(part_of(event, "data"), "data");
    const Json& input = part_of(data, "input");
    TRY(finish(data).and_then([&] { return finish(event); }));
    TRY(feed(rpc.guest, command, input));
  }
  TRY(rpc.send(Json::object()));
  return as_result({});
}

Result<Json> close_stdin(Rpc& rpc, JsonObject& request) {
  return steer(rpc.guest, api::feed_command(TRY(find_command(rpc.guest, request)).command_id));
}

Result<Json> update(Rpc& rpc, JsonObject& request) {
  const api::Window window = TRY(read_window(part_of(request, "pty")));
  return steer(rpc.guest, api::resize_command(TRY(find_command(rpc.guest, request)).command_id),
               dump_json(window));
}

Result<Json> send_signal(Rpc& rpc, JsonObject& request) {
  const Json& asked = part_of(request, "signal");
  const bool kills = asked == "SIGNAL_SIGKILL" || asked == SIGKILL;
  if (!kills && asked != "SIGNAL_SIGTERM" && asked != SIGTERM)
    request.refuse("signal", "expected SIGNAL_SIGTERM or SIGNAL_SIGKILL");
  const auto command = TRY(find_command(rpc.guest, request));
  auto sent = rpc.guest.ask(api::signal_command(rpc.guest.id, command.command_id),
                            kills ? api::Signal{{SIGKILL}} : api::Signal{{SIGTERM}});
  if (sent) return as_result(Json::object());
  if (sent.error().kind == ErrorKind::conflict) sent.error().kind = ErrorKind::not_found;
  return sent;
}

constexpr auto methods = std::to_array<NamedMethod>({{"Start", start, true},
                                                     {"Connect", attach, true},
                                                     {"StreamInput", stream_input, true},
                                                     {"List", list},
                                                     {"SendInput", send_input},
                                                     {"CloseStdin", close_stdin},
                                                     {"Update", update},
                                                     {"SendSignal", send_signal}});

}  // namespace

std::span<const NamedMethod> process_methods() { return methods; }

}  // namespace mayfly::gateway::e2b
